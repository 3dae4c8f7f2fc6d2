package table

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"rankcall/engine/ps/internal/saves"
)

// columns names the columns of a file with this many lines, where "" is a column of zeros. Paddle saves every variable
// that is as long as the parameters, so a file of one line has the scalars too.
func (t *Dense) columns(lines int) (names []string) {
	if t.ruleName == "summary" {
		return []string{Param}
	}
	for _, name := range t.names {
		if t.isArray(name) || lines == 1 {
			names = append(names, name)
		}
	}
	if t.ruleName == d2SumRule {
		names = slices.Insert(names, 1, "")
	}
	return names
}

// Save writes a line for each element.
func (t *Dense) Save(w *saves.Writer, _ Mode) (func(), error) {
	t.mu.RLock()
	snapshot := t.copyVariables()
	t.mu.RUnlock()
	if err := t.findNonFinite(snapshot).refusal(t.spec); err != nil {
		return nil, err
	}
	var columns [][]float32
	for _, name := range t.columns(t.end - t.begin) {
		columns = append(columns, snapshot[name])
	}
	for _, name := range t.rule.updatedScalars {
		w.SetState(name, strconv.FormatFloat(float64(snapshot[name][0]), 'g', -1, 32))
	}
	return nil, w.File(saves.NoShard, t.spec.compress, func(out *bufio.Writer) {
		line := make([]float32, len(columns))
		for element := range t.end - t.begin {
			for i, column := range columns {
				if column != nil {
					line[i] = column[element]
				}
			}
			writeLine(out, out.AvailableBuffer(), line)
		}
	})
}

// Load reads the files that overlap this server's share.
func (t *Dense) Load(saved *saves.Saved) (Loaded, error) {
	if err := t.memory.forCopies().Take(4 * int64(len(t.rule.Arrays)*(t.end-t.begin))); err != nil {
		return Loaded{}, saved.Errorf("%v", err)
	}
	loaded, err := t.read(saved, cmp.Or(saved.Servers, max(len(saved.Parts), 1)))
	if err != nil && saved.Servers == 0 && len(saved.Parts) < t.share.Servers {
		// Paddle's save does not say how many made it, and the others' files may be on other machines.
		if own, ownErr := t.read(saved, t.share.Servers); ownErr == nil {
			loaded, err = own, nil
		}
	}
	if err != nil {
		return Loaded{}, err
	}
	for _, name := range t.rule.updatedScalars {
		if text, found := saved.State(name); found {
			if loaded[name], err = parseFloats(nil, []byte(text)); err != nil || len(loaded[name]) != 1 {
				return Loaded{}, saved.Errorf("its %s is %.40q", name, text)
			}
		}
	}
	var warnings []string
	if warning := t.findNonFinite(loaded).warning(t.spec); warning != "" {
		warnings = append(warnings, warning)
	}
	if scalars := t.rule.updatedScalars; len(scalars) > 0 && loaded[scalars[0]] == nil && t.begin < t.end {
		warnings = append(warnings, fmt.Sprintf("table %d keeps its %s, because the save has no manifest that records them",
			t.spec.ID, strings.Join(scalars, " and ")))
	}
	return Loaded{Warning: strings.Join(warnings, "; "), Drop: func() {}, Apply: func(bool) error {
		t.mu.Lock()
		defer t.mu.Unlock()
		maps.Copy(t.variables, loaded)
		t.extreme = !t.isOrdinary(t.variables)
		t.forgetPushes()
		return nil
	}}, nil
}

// read reads this server's share, assuming that this many servers made the save.
func (t *Dense) read(saved *saves.Saved, servers int) (map[string][]float32, error) {
	arrays := map[string][]float32{}
	for _, name := range t.rule.Arrays {
		arrays[name] = make([]float32, t.end-t.begin)
	}
	stride := t.spec.Stride(servers)
	for element := t.begin; element < t.end; element = (element/stride + 1) * stride {
		part, err := partOfServer(saved, element/stride)
		if err == nil {
			err = t.readPart(arrays, saved, part, servers)
		}
		if err != nil {
			return nil, err
		}
	}
	return arrays, nil
}

func (t *Dense) readPart(arrays map[string][]float32, saved *saves.Saved, part saves.Part, servers int) error {
	begin, end := t.spec.Span(Share{part.Server, servers})
	var columns [][]float32
	for _, name := range t.columns(end - begin) {
		columns = append(columns, arrays[name])
	}
	element, values := begin, []float32{}
	err := saved.Lines(part, maxLine(len(columns)), func(line []byte) (err error) {
		if values, err = parseFloats(values[:0], line); err != nil {
			return err
		}
		if len(values) != len(columns) {
			return fmt.Errorf("it has %d floats, and %s needs %d", len(values), t.ruleName, len(columns))
		}
		for i, column := range columns {
			if column != nil && element >= t.begin && element < min(t.end, end) {
				column[element-t.begin] = values[i]
			}
		}
		element++
		return nil
	})
	if err == nil && element != end {
		return saved.Errorf("%v has %d lines, and server %d of %d has %d elements", part, element-begin, part.Server, servers, end-begin)
	}
	return err
}
