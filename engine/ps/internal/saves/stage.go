package saves

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
)

// A server's share of a save is a directory in PATH/.rankcall, whose name goes through these states.
const (
	writing   = "writing"
	ready     = "ready"     // It is whole and durable.
	committed = "committed" // It has replaced the last save, and its files are being moved into place.
)

// staging names one server's share of a save that has not been moved into place yet. Its state changes only by a
// rename, so a crash never leaves a partial share in the state ready or committed.
type staging struct {
	id     string
	server int
	state  string
}

func (s staging) in(state string) string { return fmt.Sprintf("%s.%03d.%s", s.id, s.server, state) }

var (
	idPattern   = regexp.MustCompile(`^[A-Z0-9]{1,64}$`)
	stagingName = regexp.MustCompile(`^([A-Z0-9]{1,64})\.(\d{3,9})\.(writing|ready|committed)$`)
)

// NewID names a save.
func NewID() string { return rand.Text() }

func (p Location) staging(id string) (staging, error) {
	if !idPattern.MatchString(id) {
		return staging{}, fmt.Errorf("%.100q is not the id of a save", id)
	}
	return staging{id: id, server: p.server}, nil
}

func (p Location) stagings() (all []staging, err error) {
	names, err := p.list(p.metaPath())
	for _, name := range names {
		if match := stagingName.FindStringSubmatch(name); match != nil {
			server, _ := strconv.Atoi(match[2])
			all = append(all, staging{match[1], server, match[3]})
		}
	}
	return all, err
}

// Stage writes this server's share of a save, and leaves the previous save untouched. All servers use the same id.
// It drops the shares that abandoned saves have left, so the caller must have recovered any that a server has committed.
func (p Location) Stage(ctx context.Context, id string, tables map[uint32]func(*Writer) error) (err error) {
	s, err := p.staging(id)
	if err != nil {
		return err
	}
	if _, err := p.Recover(nil); err != nil {
		return err
	}
	if err := p.discard(func(old staging) bool { return old.server == p.server && old.state != committed }); err != nil {
		return err
	}
	directory := p.metaPath(s.in(writing))
	defer func() {
		if err != nil {
			_ = p.root.RemoveAll(directory)
		}
	}()
	if err := p.root.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	for table, write := range tables {
		w := &Writer{ctx: ctx, at: p, path: filepath.Join(directory, tableName(table)), manifest: manifest{
			Format: formatVersion, Save: id, Mode: Full, Table: table, Server: p.server, Servers: p.servers,
			Files: map[string]digest{}, State: map[string]string{},
		}}
		if err := w.run(write); err != nil {
			return fmt.Errorf("table %d: %w", table, err)
		}
		if len(w.manifest.Files) > 0 { // Make the target now: failing to after the commit would leave no usable save.
			if err := p.root.MkdirAll(filepath.Join(p.path, tableName(table)), 0o777); err != nil {
				return err
			}
		}
	}
	if err := p.root.MkdirAll(p.manifestPath(), 0o777); err != nil {
		return err
	}
	if err := p.sync(directory); err != nil {
		return err
	}
	if err := p.root.Rename(directory, p.metaPath(s.in(ready))); err != nil {
		return err
	}
	for path := p.metaPath(); err == nil && path != "."; path = filepath.Dir(path) {
		err = p.sync(path)
	}
	return cmp.Or(err, p.sync("."))
}

// Abort drops a share that has not been committed.
func (p Location) Abort(id string) error {
	return p.discard(func(s staging) bool { return s.id == id && s.server == p.server && s.state != committed })
}

func (p Location) discard(chosen func(staging) bool) error {
	all, err := p.stagings()
	for _, s := range all {
		if err != nil || !chosen(s) {
			continue
		}
		if s.state != writing { // Rename first, so that a half-removed share never looks ready.
			err = ignoreNotExist(p.root.Rename(p.metaPath(s.in(s.state)), p.metaPath(s.in(writing))))
		}
		if err == nil {
			err = p.root.RemoveAll(p.metaPath(s.in(writing)))
		}
	}
	return err
}

// Writer takes one table's files. It is safe for concurrent use.
type Writer struct {
	ctx  context.Context
	at   Location
	path string

	mu       sync.Mutex
	manifest manifest
}

func (w *Writer) run(write func(*Writer) error) error {
	if err := w.at.root.Mkdir(w.path, 0o777); err != nil {
		return err
	}
	if err := write(w); err != nil {
		return err
	}
	w.manifest.StateCRC32C = w.manifest.stateSum()
	err := w.create(filepath.Join(filepath.Dir(w.path), w.manifest.name()), func(file io.Writer) error {
		encoder := json.NewEncoder(file)
		encoder.SetIndent("", " ")
		return encoder.Encode(w.manifest)
	})
	return cmp.Or(err, w.at.sync(w.path))
}

func (w *Writer) create(path string, fill func(io.Writer) error) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	file, err := w.at.root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	return cmp.Or(err, file.Close())
}

// compressors pools gzip writers, which are large, because a sparse table may have a thousand files.
var compressors = sync.Pool{New: func() any {
	compressor, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return compressor
}}

// File writes one of this server's files. fill may ignore the errors of its writes, because File reports them.
func (w *Writer) File(shard int, compressed bool, fill func(*bufio.Writer)) error {
	name, sum := Part{w.at.server, shard, compressed}.String(), digest{}
	err := w.create(filepath.Join(w.path, name), func(file io.Writer) error {
		stored := bufio.NewWriterSize(io.MultiWriter(file, &sum), 32<<10)
		if !compressed {
			fill(stored)
			return stored.Flush()
		}
		compressor := compressors.Get().(*gzip.Writer)
		defer compressors.Put(compressor)
		compressor.Reset(stored)
		text := bufio.NewWriter(compressor)
		fill(text)
		return cmp.Or(text.Flush(), compressor.Close(), stored.Flush())
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.manifest.Files[name] = sum
	return err
}

// SetState saves a value in the manifest, for state that Paddle's files have no place for.
func (w *Writer) SetState(name, value string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.manifest.State[name] = value
}
