package mtls

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

const (
	maxFileSize = 16 << 20
	// A file can change again within one tick of its file system's clock, and look the same to stat.
	coarsestTick = 2 * time.Second
)

// file is the last known content of one path.
type file struct {
	role, path string
	data       []byte
	err        error
	// fixed content is never read again: it came as text, or from a pipe.
	fixed bool
	// stableInfo, unless nil, is the result of stat when data was read. While stat returns the same, the file has not
	// changed. It is nil if the file was modified too recently for that to be certain.
	stableInfo fs.FileInfo
}

func openFile(role, path string) *file {
	f := &file{role: role, path: path}
	if info, err := os.Stat(path); err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
		f.fixed = true
		f.data, f.err = readLimited(path)
	}
	f.refresh()
	return f
}

// refresh reports whether the content changed. It costs one stat if the file has been left alone.
func (f *file) refresh() (changed bool) {
	if f.fixed {
		return false
	}
	info, err := os.Stat(f.path)
	if err == nil && f.stableInfo != nil && sameVersion(info, f.stableInfo) {
		return false
	}
	f.stableInfo = nil
	var data []byte
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err == nil {
		atRest := time.Since(info.ModTime()) > coarsestTick
		if data, err = readLimited(f.path); err == nil && atRest {
			f.stableInfo = info
		}
	}
	changed = !bytes.Equal(data, f.data) || (err == nil) != (f.err == nil)
	f.data, f.err = data, err
	return changed
}

func sameVersion(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func readLimited(path string) ([]byte, error) {
	handle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	data, err := io.ReadAll(io.LimitReader(handle, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)
	}
	return data, err
}

// wrapError puts the file's role and name before err.
func (f *file) wrapError(err error) error {
	if pathErr, ok := err.(*fs.PathError); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("TLS %s: %w", f, err)
}

func (f *file) String() string {
	if f.path == "" {
		return f.role
	}
	return f.role + " " + f.path
}
