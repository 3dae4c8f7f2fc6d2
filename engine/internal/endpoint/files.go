package endpoint

import (
	"golang.org/x/sys/unix"

	"rankcall/engine/internal/errs"
)

// ReserveFiles makes sure that the process may open n descriptors besides the few that any program has. It raises the
// soft limit if need be.
func ReserveFiles(n int) error {
	const common = 64
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if needed := uint64(n + common); needed > limit.Max {
		return errs.Argument("%d links need %d open files, and the limit is %d (ulimit -Hn)", n, needed, limit.Max)
	}
	if 2*uint64(n+common) <= limit.Cur {
		return nil
	}
	limit.Cur = min(limit.Cur+2*uint64(n+common), limit.Max)
	return unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)
}
