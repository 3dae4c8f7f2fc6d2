package saves

import (
	"fmt"
	"path/filepath"
	"slices"
)

// Mode says how much of a table a save has.
type Mode string

const (
	Unknown Mode = "" // Neither Paddle's saves nor those of format 1 record a mode.
	Delta   Mode = "delta"
	Base    Mode = "base"
	Full    Mode = "full"
)

// Partial says that the save is known to lack rows.
func (m Mode) Partial() bool { return m == Delta || m == Base }

// SetPartial records that the table's files are a Delta or a Base, and not Full. It fails if they would replace files
// that hold more, or that may. fullIsGzip says that a full save of this table is compressed, which a partial save never
// is.
func (w *Writer) SetPartial(mode Mode, fullIsGzip bool) error {
	directory := filepath.Join(w.at.path, tableName(w.manifest.Table))
	names, err := w.at.list(directory)
	if err != nil {
		return err
	}
	modes := map[int]Mode{}
	for _, m := range w.at.intactManifests() {
		if m.Table == w.manifest.Table {
			modes[m.Server] = m.Mode
		}
	}
	for _, name := range names {
		part, ok := parsePart(name)
		var held string
		switch old := modes[part.Server]; {
		case !ok:
			continue
		case old == Full, old == Base && mode == Delta:
			held = fmt.Sprintf("a %s save", old)
		case old == Unknown && (part.Gzip || !fullIsGzip):
			held = "a save that may be full"
		default:
			continue
		}
		return fmt.Errorf("%s holds %s, which a %s must not replace: save to another path, or remove that save first", directory, held, mode)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.manifest.Mode = mode
	return nil
}

// fits says whether a manifest of this format can have the mode.
func (m Mode) fits(format int) bool {
	if format == 1 {
		return m == Unknown
	}
	return slices.Contains([]Mode{Delta, Base, Full}, m)
}
