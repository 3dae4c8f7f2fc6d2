// Package machine is a keeper's core: what one machine has of a job's state, and what its ranks may do next. It has no
// socket, goroutine or clock, so the simulation runs the same code as a real keeper.
//
// The owner guards a [Keeper] and all that it hands out with one lock. No method blocks. One that cannot answer yet
// returns a [Waiting], and the owner calls it again after the next change.
package machine

import (
	"errors"
	"slices"

	"go.uber.org/zap"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

// Package snapshot publishes these, and says what they mean.
var (
	ErrEmpty    = errors.New("the keepers have no snapshot")
	ErrLost     = errors.New("state is lost")
	ErrRunEnded = errors.New("the run has ended")
)

// Waiting is the error of a call that has no answer yet. It says what the call waits for.
type Waiting string

func (w Waiting) Error() string { return string(w) }

// Buffer is a stretch of memory that a rank can be given to write to.
type Buffer interface {
	Bytes() []byte
	Free()
}

// Memory is where buffers come from.
type Memory interface {
	// Resize returns a buffer of any content. It reuses or frees old, which may be nil, even if it fails.
	Resize(old Buffer, size int64) (Buffer, error)
	// Fits reports whether this many more bytes could be had now.
	Fits(size int64) bool
}

// Config is what a keeper needs of the world.
type Config struct {
	Memory Memory
	Random func() uint64
	// UnixMilli is the wall clock. It only orders runs that have no keeper in common, and dates the status.
	UnixMilli func() int64
	// Unlocked runs slow work with the owner's lock released. Anything may happen to the keeper meanwhile.
	Unlocked func(work func())
	// Start has the owner call [Task.Try] in the background. It must not call back.
	Start func(*Task)
	// SmallBytes is the most data of a machine whose parity is exchanged in every step.
	SmallBytes int64
	Log        *zap.Logger
}

// rememberedRuns bounds [coordinator.Offer.Runs].
const rememberedRuns = 16

// Keeper is one machine's state. Its parts and holds outlast its runs.
type Keeper struct {
	config Config
	run    *run // Nil until the first rank joins.
	epoch  int64
	runs   []uint64

	// parts has what is stored in full: the committed generation, the draft once it has its parity, and what is held.
	parts []*part
	// spare has the buffers of the last part that was dropped, for the next draft. Their pages are in place already.
	spare map[int32]Buffer
	// inUse has the parts that have been dropped, and whose buffers a task or a transfer still uses.
	inUse []*part

	committed coordinator.Version
	// newest places the committed generation. It is nil if there is none, or if lost says what is missing of it.
	newest  *parity.Generation
	lost    string
	commits int64
	// committedAt is when the newest generation was first committed here, by [Config.UnixMilli].
	committedAt int64

	holds []*Hold
	// heldInJob is what the readers of all machines held when every keeper last reported.
	heldInJob []layout.ID
}

func New(config Config) *Keeper { return &Keeper{config: config} }

// Idle reports that the keeper has neither ranks nor readers.
func (k *Keeper) Idle() bool { return len(k.holds) == 0 && (k.run == nil || len(k.run.members) == 0) }

// Finished reports that all ranks of the job have reached its normal end.
func (k *Keeper) Finished() bool { return k.run != nil && k.run.heard.Finished }

// HeldInJob reports that a reader, on this machine or another, holds a generation.
func (k *Keeper) HeldInJob() bool { return len(k.holds) > 0 || len(k.heldInJob) > 0 }

// Close frees all memory, as soon as no task or transfer uses it. Ranks and readers get the error.
func (k *Keeper) Close(cause error) {
	if k.run != nil {
		k.run.dismiss(cause)
		k.run.stop()
	}
	for _, h := range k.holds {
		h.err = cause
	}
	k.holds = nil
	for _, p := range slices.Clone(k.parts) {
		k.drop(p)
	}
	k.freeSpare()
	k.run = nil
}

// commit makes a generation the newest.
func (k *Keeper) commit(generation *parity.Generation) {
	if k.newest == nil || k.newest.Step != generation.Step { // A run that resumes commits the same state again.
		k.committedAt = k.config.UnixMilli()
	}
	k.committed = versionOf(generation)
	k.newest, k.lost = generation, ""
}

func versionOf(g *parity.Generation) coordinator.Version {
	return coordinator.Version{ID: g.ID, Step: g.Step, Lineage: g.Lineage}
}

// unneeded returns the parts that are not the newest, the draft or, as far as the keeper has heard, held.
func (k *Keeper) unneeded() (parts []*part) {
	for _, p := range k.parts {
		isNewest := k.newest != nil && p.ID == k.newest.ID
		isDraft := k.run.draft != nil && p == k.run.draft.part
		if !isNewest && !isDraft && !k.isHeld(p.ID) {
			parts = append(parts, p)
		}
	}
	return parts
}

func (k *Keeper) dropUnneeded() {
	for _, p := range k.unneeded() {
		k.drop(p)
	}
}

func (k *Keeper) isHeld(id layout.ID) bool {
	return slices.Contains(k.heldInJob, id) || slices.Contains(k.held(), id)
}

// holdsAnother reports that a generation other than the newest is held, so that a draft would be the third.
func (k *Keeper) holdsAnother() bool {
	return slices.ContainsFunc(k.parts, func(p *part) bool { return p.ID != k.committed.ID && k.isHeld(p.ID) })
}

// full reports that held generations leave no room for a draft as large as the newest part, or as one that starved.
func (k *Keeper) full() bool {
	if k.run.draft != nil || !k.holdsAnother() {
		return false
	}
	// The spare may be only the few buffers of a draft that was given up.
	more := max(sizeOf(k.parts[len(k.parts)-1].buffers), k.run.starvedBytes) - sizeOf(k.spare)
	for _, p := range k.unneeded() {
		more -= sizeOf(p.buffers)
	}
	return more > 0 && !k.config.Memory.Fits(more)
}
