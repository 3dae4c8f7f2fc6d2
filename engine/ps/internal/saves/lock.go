package saves

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// ErrLocked says that a server of another job is saving to the same path.
var ErrLocked = errors.New("another job is saving there")

// Lock keeps other jobs from saving to the path, until unlock is called or this process ends. On a file system that has
// no locks it does nothing.
func (p Location) Lock() (unlock func(), err error) {
	if err := p.root.MkdirAll(p.metaPath(), 0o777); err != nil {
		return nil, err
	}
	file, err := p.root.OpenFile(p.metaPath("lock"), os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK {
		_ = file.Close()
		return nil, ErrLocked
	}
	return func() {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // A forked child may still have the descriptor.
		_ = file.Close()
	}, nil
}
