package saves

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

const (
	formatVersion   = 2
	maxManifestSize = 16 << 20
)

// manifest is what one server saved of one table.
type manifest struct {
	Format int `json:"format"`
	// Save is the id of the save, which is the same on all servers. It is empty if each server saved by itself.
	Save    string            `json:"save"`
	Mode    Mode              `json:"mode,omitempty"`
	Table   uint32            `json:"table"`
	Server  int               `json:"server"`
	Servers int               `json:"servers"`
	Files   map[string]digest `json:"files"`
	// State has the numbers for which Paddle's files have no place.
	State       map[string]string `json:"state,omitempty"`
	StateCRC32C uint32            `json:"state_crc32c,omitempty"`

	path string // Where it was read from.
}

// stateSum returns the checksum of State, taken over one line NAME=VALUE for each entry, in the order of the names.
func (m *manifest) stateSum() uint32 {
	var sum digest
	for _, name := range slices.Sorted(maps.Keys(m.State)) {
		_, _ = fmt.Fprintf(&sum, "%s=%s\n", name, m.State[name])
	}
	return sum.CRC32C
}

func (m *manifest) name() string { return fmt.Sprintf("%s.%03d.json", tableName(m.Table), m.Server) }

func (m *manifest) lists(part Part) bool {
	_, listed := m.Files[part.String()]
	return listed
}

// digest is an io.Writer that keeps the size and the checksum of what is written to it.
type digest struct {
	Bytes  int64  `json:"bytes"`
	CRC32C uint32 `json:"crc32c"`
}

func (d *digest) Write(bytes []byte) (int, error) {
	d.Bytes, d.CRC32C = d.Bytes+int64(len(bytes)), crc32.Update(d.CRC32C, crc32.MakeTable(crc32.Castagnoli), bytes)
	return len(bytes), nil
}

// manifests reads the manifests in a directory whose names match a pattern.
func (d *Dir) manifests(directory, pattern string) (all []*manifest, err error) {
	names, err := d.list(directory)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		names[i] = filepath.Join(directory, name)
	}
	return d.readManifests(names, pattern)
}

func (d *Dir) readManifests(paths []string, pattern string) (all []*manifest, _ error) {
	for _, path := range paths {
		if matches, _ := filepath.Match(pattern+".json", filepath.Base(path)); !matches {
			continue
		}
		m, err := d.readManifest(path)
		if ignoreNotExist(err) != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if err == nil {
			all = append(all, m)
		}
	}
	return all, nil
}

// manifestPaths returns the paths of the manifests that are in place. A manifest hides one of format 1 with its name.
func (p Location) manifestPaths() (paths []string, err error) {
	names, err := p.list(p.manifestPath())
	older, olderErr := p.list(p.metaPath())
	for _, name := range names {
		paths = append(paths, p.manifestPath(name))
	}
	for _, name := range older {
		if _, hidden := slices.BinarySearch(names, name); !hidden {
			paths = append(paths, p.metaPath(name))
		}
	}
	return paths, cmp.Or(err, olderErr)
}

// published reads the manifests that are in place and whose names match a pattern.
func (p Location) published(pattern string) ([]*manifest, error) {
	paths, err := p.manifestPaths()
	if err != nil {
		return nil, err
	}
	return p.readManifests(paths, pattern)
}

// intactManifests reads the manifests that are in place. It skips damaged ones, so that a new save can replace them.
func (p Location) intactManifests() (all []*manifest) {
	paths, _ := p.manifestPaths()
	for _, path := range paths {
		intact, _ := p.readManifests([]string{path}, "*")
		all = append(all, intact...)
	}
	return all
}

func (d *Dir) readManifest(path string) (*manifest, error) {
	file, err := d.root.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m := manifest{path: path}
	switch err := json.NewDecoder(io.LimitReader(file, maxManifestSize)).Decode(&m); {
	case err != nil:
		return nil, fmt.Errorf("it is damaged: %w", err)
	case m.Format < 1 || m.Format > formatVersion:
		return nil, fmt.Errorf("its format is %d, and this release reads 1 to %d", m.Format, formatVersion)
	case !m.Mode.fits(m.Format):
		return nil, fmt.Errorf("it is damaged: its format is %d and its mode %.20q", m.Format, m.Mode)
	case m.name() != filepath.Base(path) || m.Server < 0 || m.Server >= m.Servers:
		return nil, fmt.Errorf("it is damaged: it speaks of table %d on server %d of %d", m.Table, m.Server, m.Servers)
	case m.StateCRC32C != m.stateSum():
		return nil, errors.New("it is damaged: its state has changed since it was saved")
	}
	for name := range m.Files {
		if part, ok := parsePart(name); !ok || part.Server != m.Server {
			return nil, fmt.Errorf("it is damaged: it lists the file %.100q", name)
		}
	}
	return &m, nil
}
