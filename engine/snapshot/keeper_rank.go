package snapshot

// This file has the keeper's side of a rank's requests. All of it runs with the keeper's lock held.

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/shm"
)

// How long a joining rank waits for the run before.
const (
	// occupiedWait is for the keeper to learn that the run has ended.
	occupiedWait = 10 * time.Second
	// settlingWait is for the few round trips in which the run's last step gets its parity.
	settlingWait = 300 * time.Millisecond
)

func (s *session) join(c *call) error {
	k := s.keeper
	if s.world != 0 || c.Roster == nil || c.Rank < 0 || int(c.Rank) >= c.Roster.World || len(c.Roster.Addresses) == 0 {
		return errs.Argument("the request to join is malformed")
	}
	s.rank, s.world = c.Rank, c.Roster.World
	if err := k.awaitEndOfRun(c); err != nil {
		return err
	}
	if k.core.Finished() {
		return fmt.Errorf("%w: the job of that name has finished", ErrNoKeeper)
	}
	self, err := k.network.findSelf(c.Roster.Addresses)
	if err != nil {
		return err
	}
	if s.member, err = k.core.Join(c.Roster, self, c.Rank); err != nil {
		return err
	}
	return k.await(c.ctx, c.tell, func() (err error) {
		c.answer.Ranks, err = s.member.Joined()
		return err
	})
}

// awaitEndOfRun gives the run before a joining rank's some time to end well.
func (k *Keeper) awaitEndOfRun(c *call) error {
	waitWhile := func(limit time.Duration, reason machine.Waiting, condition func() bool) {
		ctx, cancel := context.WithTimeout(c.ctx, limit)
		defer cancel()
		_ = k.await(ctx, c.tell, func() error {
			if condition() {
				return reason
			}
			return nil
		})
	}
	waitWhile(occupiedWait, "the job is running already", k.core.Occupied)
	limit := settlingWait
	if _, alone := k.core.Settling(); alone {
		limit = math.MaxInt64 // Only the checksums are left to do, and they cannot hang.
	}
	waitWhile(limit, "the last step of the run before is being stored", func() bool {
		settling, _ := k.core.Settling()
		return settling && !k.core.Occupied()
	})
	return context.Cause(c.ctx)
}

func (s *session) handleRank(c *call) error {
	k, m := s.keeper, s.member
	switch c.Op {
	case local.OpNewest:
		return k.openReader(c, m.HoldNewest)
	case local.OpHold:
		return k.openReader(c, m.HoldLast)
	case local.OpBegin:
		return k.await(c.ctx, c.tell, func() (err error) {
			c.answer.Recorded, err = m.Begin(c.Step, c.Force, c.Discard)
			return err
		})
	case local.OpReserve:
		return s.reserve(c)
	case local.OpCommit:
		return k.await(c.ctx, nil, m.Commit)
	case local.OpAbort:
		return k.await(c.ctx, nil, m.Abort)
	case local.OpFinish:
		return k.await(c.ctx, c.tell, m.Finish)
	default:
		return errs.Argument("%q is not a request of a rank", c.Op)
	}
}

func (s *session) reserve(c *call) error {
	if c.Catalog != nil {
		if err := c.Catalog.Check(s.rank, s.world); err != nil {
			return err
		}
		s.catalog = c.Catalog
	}
	declaration := layout.Declaration{Catalog: s.catalog, Sizes: c.Sizes}
	if err := declaration.Check(); err != nil {
		return err
	}
	reserved, err := s.member.Reserve(declaration)
	if err != nil {
		return err
	}
	c.answer.Freed = slices.DeleteFunc(slices.Clone(c.Mapped), s.keeper.memory.IsLive)
	if reserved == nil {
		return nil
	}
	buffer := reserved.(*shm.Buffer)
	c.answer.Buffer, c.answer.Length = buffer.ID, buffer.Length()
	if !slices.Contains(c.Mapped, buffer.ID) {
		file, err := buffer.Open()
		if err != nil {
			return err
		}
		c.files = []*os.File{file}
	}
	return nil
}

func (s *session) leave() {
	if s.member != nil {
		s.member.Leave()
	}
}
