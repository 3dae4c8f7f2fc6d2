package snapshot

import (
	"cmp"
	"errors"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/shm"
)

// Limits. Input past a limit is refused with [action.ErrArgument].
const (
	MaxName    = layout.MaxName   // 1,024 bytes of a job's, machine's, run's or piece's name, in UTF-8.
	MaxPieces  = layout.MaxPieces // 65,536 pieces of one rank in one step.
	MaxWorld   = layout.MaxWorld  // 262,144 ranks.
	MaxKeepers = 1 << 14
)

// Besides these, errors wrap those of package action. A wait whose context ends gives an error that wraps the context's
// cause and says what was awaited.
var (
	// ErrEmpty means that no generation has been committed, as at a job's first start.
	ErrEmpty = machine.ErrEmpty
	// ErrLost means that state was committed and cannot be had. The error names what is missing.
	ErrLost = machine.ErrLost
	// ErrMemory means that the state does not fit. The error has the sizes.
	ErrMemory = shm.ErrMemory
	// ErrRunEnded means that this start of the job records no more: a rank has gone, a keeper has been replaced
	// or away for 30 s, or the ranks disagreed.
	ErrRunEnded = machine.ErrRunEnded
	// ErrNoKeeper means that the job's keeper on this machine was not found, or has ended.
	ErrNoKeeper = local.ErrNoKeeper
	// ErrKeeperRunning is from [NewKeeper], and means that the job has a keeper on this machine already, which its ranks
	// can use. Unless the job is running, that keeper has taken over the settings. It wraps [action.ErrBusy].
	ErrKeeperRunning = errs.OfKind(action.ErrBusy, "the job has a keeper on this machine already")
	// ErrStopped is why a keeper ended without the job's normal end: it lingered too long, gave way, or was told to stop.
	ErrStopped = errors.New("the keeper has stopped")
)

// socketOf returns the name of the socket of a job's keeper.
func socketOf(job, machineName string) (string, error) {
	if job == "" {
		return "", errs.Argument("the job has no name")
	}
	return local.Name(job, machineName), cmp.Or(layout.CheckName("job's name", job), layout.CheckName("machine's name", machineName))
}
