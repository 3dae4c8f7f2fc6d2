package saves

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked says that a server of another job is using the same path.
var ErrLocked = errors.New("another job is saving or loading there")

// LockForSaving keeps other jobs from saving to the path and from loading it, until unlock is called or this process
// ends. On a file system that has no locks it does nothing.
func (p Location) LockForSaving() (unlock func(), err error) {
	if err := p.root.MkdirAll(p.metaPath(), 0o777); err != nil {
		return nil, err
	}
	file, err := p.root.OpenFile(p.metaPath("lock"), os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	return lock(file, unix.LOCK_EX)
}

// LockForLoading keeps other jobs from saving to the path. It creates nothing, so that a read-only save loads. A path
// without a lock file is not being saved to.
func (p Location) LockForLoading() (unlock func(), err error) {
	file, err := p.root.Open(p.metaPath("lock"))
	if err != nil {
		return func() {}, nil
	}
	return lock(file, unix.LOCK_SH)
}

func lock(file *os.File, how int) (unlock func(), err error) {
	if unix.Flock(int(file.Fd()), how|unix.LOCK_NB) == unix.EWOULDBLOCK {
		_ = file.Close()
		return nil, ErrLocked
	}
	return func() {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // A forked child may still have the descriptor.
		_ = file.Close()
	}, nil
}
