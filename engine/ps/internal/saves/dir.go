// Package saves keeps tables in Paddle's layout, PATH/TABLE/part-SERVER[-SHARD][.gz], and adds what that lacks: a save
// takes the place of the last one all at once, and damage is noticed. All that it adds is under PATH/.rankcall and
// PATH/rankcall-manifests, where Paddle does not look. docs/ps-files.md describes the format.
package saves

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// metaDirectory has the saves in progress, and the manifests of format 1.
	metaDirectory = ".rankcall"
	// manifestDirectory is not hidden, so that a copy of PATH/* is a whole save.
	manifestDirectory = "rankcall-manifests"
)

// Dir is a server's data directory, which other servers may share. No path leads out of it, not even by a link.
type Dir struct {
	root            *os.Root
	names           []string // Absolute: as given, and with links followed.
	server, servers int
}

// Open makes the directory if need be.
func Open(path string, server, servers int) (*Dir, error) {
	absolute, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(absolute, 0o777)
	}
	if err != nil {
		return nil, err
	}
	followed, err := filepath.EvalSymlinks(absolute)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(followed)
	if err != nil {
		return nil, err
	}
	return &Dir{root, []string{absolute, followed}, server, servers}, nil
}

func (d *Dir) Close() { _ = d.root.Close() }

// Location is the directory of one save, which need not exist.
type Location struct {
	*Dir
	path string
}

// At checks a path from a client. The path may be absolute or relative to the data directory, but must lie within it.
func (d *Dir) At(path string) (Location, error) {
	local := path
	for _, name := range d.names {
		if relative, err := filepath.Rel(name, path); err == nil && filepath.IsLocal(relative) {
			local = relative
		}
	}
	switch {
	case path == "":
		return Location{}, errors.New("the path is empty")
	case !filepath.IsLocal(local):
		return Location{}, fmt.Errorf("the path %.200q is not within the server's data directory", path)
	case slices.Contains(strings.Split(local, "/"), metaDirectory):
		return Location{}, fmt.Errorf("the path %.200q has the reserved name %s", path, metaDirectory)
	}
	return Location{d, filepath.Clean(local)}, nil
}

// metaPath returns a path under the save's metaDirectory.
func (p Location) metaPath(names ...string) string {
	return filepath.Join(p.path, metaDirectory, filepath.Join(names...))
}

// manifestPath returns a path under the save's manifestDirectory.
func (p Location) manifestPath(names ...string) string {
	return filepath.Join(p.path, manifestDirectory, filepath.Join(names...))
}

func tableName(table uint32) string { return fmt.Sprintf("%03d", table) }

// list gives the names in a directory, in order; none if there is no such directory.
func (d *Dir) list(path string) ([]string, error) {
	directory, err := d.root.Open(path)
	if err != nil {
		return nil, ignoreNotExist(err)
	}
	defer directory.Close()
	names, err := directory.Readdirnames(0)
	slices.Sort(names)
	return names, ignoreNotExist(err)
}

// sync makes the entries of directories durable.
func (d *Dir) sync(paths ...string) error {
	for _, path := range paths {
		directory, err := d.root.Open(path)
		if err == nil {
			err = errors.Join(directory.Sync(), directory.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ignoreNotExist drops the error for a missing file. It is for steps that another server may have taken first.
func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Part is one file of a table.
type Part struct {
	Server int
	Shard  int // NoShard unless the table is sparse.
	Gzip   bool
}

const NoShard = -1

func (p Part) String() string {
	name := fmt.Sprintf("part-%03d", p.Server)
	if p.Shard != NoShard {
		name += fmt.Sprintf("-%05d", p.Shard)
	}
	if p.Gzip {
		name += ".gz"
	}
	return name
}

var partName = regexp.MustCompile(`^part-(\d{3,9})(?:-(\d{5,9}))?(\.gz)?$`)

func parsePart(name string) (part Part, ok bool) {
	match := partName.FindStringSubmatch(name)
	if match == nil {
		return part, false
	}
	part = Part{Shard: NoShard, Gzip: match[3] != ""}
	part.Server, _ = strconv.Atoi(match[1])
	if match[2] != "" {
		part.Shard, _ = strconv.Atoi(match[2])
	}
	return part, part.String() == name
}
