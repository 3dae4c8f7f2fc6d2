package saves

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

// Saved is one table of a save, as far as this server can see it. Paddle's own saves have only Parts.
type Saved struct {
	Parts []Part
	// ID is empty unless all servers saved together.
	ID string
	// Servers is how many made the save, or 0 if that is not known.
	Servers int
	Mode    Mode
	// Omitted says that the save is known to lack this table: its manifests are all of others, or it has no files at all.
	Omitted bool

	ctx       context.Context
	dir       *Dir
	path      string
	manifests map[int]*manifest
}

// Read lists the files of one table, and checks that they are from one save. Call Recover first.
func (p Location) Read(ctx context.Context, table uint32) (*Saved, error) {
	s := &Saved{ctx: ctx, dir: p.Dir, path: filepath.Join(p.path, tableName(table)), manifests: map[int]*manifest{}}
	if _, err := p.root.Stat(p.path); err != nil {
		return nil, fmt.Errorf("there is no save: %w", err)
	}
	all, err := p.published(tableName(table) + ".*")
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		others, _ := p.published("*")
		s.Omitted = len(others) > 0 || !p.hasParts()
	}
	outdated := p.outdated(all)
	all = slices.DeleteFunc(all, func(m *manifest) bool { return outdated[m.Server] })
	for _, m := range all {
		if m.Save != all[0].Save || m.Servers != all[0].Servers || m.Mode != all[0].Mode {
			return nil, s.Errorf("the files of servers %d and %d are from different saves", all[0].Server, m.Server)
		}
		s.ID, s.Servers, s.Mode, s.manifests[m.Server] = m.Save, m.Servers, m.Mode, m
	}
	names, err := p.list(s.path)
	for _, name := range names {
		part, ok := parsePart(name)
		if !ok || outdated[part.Server] {
			continue
		}
		if m := s.manifests[part.Server]; m != nil && !m.lists(part) || s.Servers > 0 && part.Server >= s.Servers {
			return nil, s.Errorf("%v is not a file of this save", part)
		}
		s.Parts = append(s.Parts, part)
	}
	return s, err
}

// hasParts reports whether any table has a file here. A save that was given up leaves only empty directories.
func (p Location) hasParts() bool {
	directories, _ := p.list(p.path)
	return slices.ContainsFunc(directories, func(directory string) bool {
		names, _ := p.list(filepath.Join(p.path, directory))
		return slices.ContainsFunc(names, func(name string) bool {
			_, isPart := parsePart(name)
			return isPart
		})
	})
}

// outdated finds the servers whose files here are stale. Such files were copied here to change the number of servers,
// and their servers have since saved anew elsewhere. If this server's own save was made with the present number of
// servers, it needs none of those files, and the client checks that all servers load the same id.
func (p Location) outdated(all []*manifest) map[int]bool {
	servers := map[int]bool{}
	if own := slices.IndexFunc(all, func(m *manifest) bool { return m.Server == p.server && m.Servers == p.servers && m.Save != "" }); own >= 0 {
		for _, m := range all {
			servers[m.Server] = m.Save != all[own].Save
		}
	}
	return servers
}

// Errorf returns an error that names the table's directory.
func (s *Saved) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s", s.path, fmt.Sprintf(format, args...))
}

// State returns a value that [Writer.SetState] saved. It reads this server's manifest or, if there is none, the first
// manifest that is here.
func (s *Saved) State(name string) (value string, found bool) {
	for _, server := range append([]int{s.dir.server}, slices.Sorted(maps.Keys(s.manifests))...) {
		if m := s.manifests[server]; m != nil {
			value, found = m.State[name]
			break
		}
	}
	return value, found
}

// Origin identifies the save, so that servers can check that they see the same one. It is empty if nothing of the table
// is here.
func (s *Saved) Origin() string {
	if s.ID == "" && len(s.Parts) > 0 {
		return "unnamed"
	}
	return s.ID
}

// Lines visits each line of a file that is not blank. The checksum is checked at the end, so the caller must discard
// what it has read if Lines fails.
func (s *Saved) Lines(part Part, maxLength int, visit func(line []byte) error) error {
	if err := s.scan(part, maxLength, visit); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(s.path, part.String()), err)
	}
	return nil
}

func (s *Saved) scan(part Part, maxLength int, visit func(line []byte) error) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if s.ID != "" && s.manifests[part.Server] == nil {
		return errors.New("its manifest is missing")
	}
	file, err := s.dir.root.Open(filepath.Join(s.path, part.String()))
	if err != nil {
		return err
	}
	defer file.Close()
	var sum digest
	text := io.TeeReader(file, &sum)
	if part.Gzip {
		if text, err = gzip.NewReader(text); err != nil {
			return fmt.Errorf("it is not gzip: %w", err)
		}
	}
	lines, number := bufio.NewScanner(text), 0
	lines.Buffer(nil, maxLength)
	for lines.Scan() {
		number++
		if line := bytes.TrimSpace(lines.Bytes()); len(line) > 0 {
			if err := visit(line); err != nil {
				return fmt.Errorf("line %d: %w", number, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w", number+1, err)
	}
	if m := s.manifests[part.Server]; m != nil && m.Files[part.String()] != sum {
		return fmt.Errorf("it has changed since it was saved; if that is meant, remove %s", filepath.Dir(m.path))
	}
	return nil
}
