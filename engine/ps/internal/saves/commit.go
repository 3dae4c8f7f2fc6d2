package saves

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Commit commits this server's staged share with one rename, and then moves its files into place. Once any server has
// committed a save, Recover finishes it for the servers that were interrupted.
func (p Location) Commit(id string) error {
	s, err := p.staging(id)
	if err != nil {
		return err
	}
	missed := p.root.Rename(p.metaPath(s.in(ready)), p.metaPath(s.in(committed)))
	if ignoreNotExist(missed) != nil {
		return missed
	}
	if err := p.publish(s); err != nil {
		return err
	}
	if missed != nil && !p.hasPublished(id) { // If it is published, another server's Recover committed it first.
		return fmt.Errorf("save %s is no longer staged in %s: only one at a time may be made there", id, p.path)
	}
	return p.discard(func(old staging) bool {
		return old.state != committed && (old.server == p.server || old.server >= p.servers)
	})
}

func (p Location) hasPublished(id string) bool {
	own, _ := p.published(fmt.Sprintf("*.%03d", p.server))
	return slices.ContainsFunc(own, func(m *manifest) bool { return m.Save == id })
}

// Recover finishes the saves that were committed here, and those whose ids are in elsewhere because another server
// committed them. It returns the ids of the saves that are in place. Several servers may run it at once.
func (p Location) Recover(elsewhere []string) (ids []string, err error) {
	all, err := p.stagings()
	for _, s := range all {
		if err == nil && s.state == committed {
			err = p.publish(s)
		}
	}
	if err != nil {
		return nil, err
	}
	ids = p.PublishedIDs()
	for _, s := range all {
		if s.state == ready && (slices.Contains(ids, s.id) || slices.Contains(elsewhere, s.id)) {
			if err = ignoreNotExist(p.root.Rename(p.metaPath(s.in(ready)), p.metaPath(s.in(committed)))); err == nil {
				err = p.publish(s)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return ids, nil
}

// PublishedIDs returns the ids of the saves that are in place. It skips damaged manifests, so that a new save can
// replace them.
func (p Location) PublishedIDs() (ids []string) {
	for _, m := range p.intactManifests() {
		if m.Save != "" && !slices.Contains(ids, m.Save) {
			ids = append(ids, m.Save)
		}
	}
	return ids
}

// publish moves a committed share's files into place. After a crash at any step, running it again finishes the work.
func (p Location) publish(s staging) error {
	directory := p.metaPath(s.in(committed))
	all, err := p.manifests(directory, "*")
	if err == nil {
		err = p.sync(p.metaPath())
	}
	for _, m := range all {
		if err == nil {
			err = p.publishTable(directory, m)
		}
	}
	if err != nil {
		return err
	}
	return ignoreNotExist(p.root.RemoveAll(directory))
}

func (p Location) publishTable(from string, m *manifest) error {
	target := filepath.Join(p.path, tableName(m.Table))
	if len(m.Files) > 0 {
		if err := p.root.MkdirAll(target, 0o777); err != nil {
			return err
		}
	}
	for name := range m.Files {
		if err := ignoreNotExist(p.root.Rename(filepath.Join(from, tableName(m.Table), name), filepath.Join(target, name))); err != nil {
			return err
		}
	}
	if err := p.removeReplaced(target, m); err != nil {
		return err
	}
	if err := p.root.MkdirAll(p.manifestPath(), 0o777); err != nil {
		return err
	}
	if err := ignoreNotExist(p.sync(p.path, p.metaPath(), target)); err != nil {
		return err
	}
	if err := ignoreNotExist(p.root.Rename(filepath.Join(from, m.name()), p.manifestPath(m.name()))); err != nil {
		return err
	}
	return p.sync(p.manifestPath())
}

// removeReplaced removes the files of earlier saves that belong to the manifest's server, or to servers that no longer
// exist.
func (p Location) removeReplaced(target string, m *manifest) error {
	replaced := []string{p.metaPath(m.name())}
	files, err := p.list(target)
	if err != nil {
		return err
	}
	for _, name := range files {
		if part, ok := parsePart(name); ok && !m.lists(part) && (part.Server == m.Server || part.Server >= m.Servers) {
			replaced = append(replaced, filepath.Join(target, name))
		}
	}
	for _, directory := range []string{p.manifestPath(), p.metaPath()} {
		names, err := p.list(directory)
		if err != nil {
			return err
		}
		for _, name := range names {
			number, ofTable := strings.CutPrefix(strings.TrimSuffix(name, ".json"), tableName(m.Table)+".")
			if server, _ := strconv.Atoi(number); ofTable && server >= m.Servers {
				replaced = append(replaced, filepath.Join(directory, name))
			}
		}
	}
	for _, path := range replaced {
		if err == nil {
			err = ignoreNotExist(p.root.Remove(path))
		}
	}
	return err
}
