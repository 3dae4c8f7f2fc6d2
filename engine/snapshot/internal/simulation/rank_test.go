package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/machine"
)

// process is one start of one rank.
type process struct {
	job    *job
	launch *launch
	keeper *keeper
	rank   int32
	actor  *actor
	// gone says that its connection has ended. It may still write to the buffer that it was filling.
	gone    bool
	filling []byte
	done    bool

	member  *machine.Member
	run     *run
	local   []int32
	discard bool
}

func (p *process) String() string { return fmt.Sprintf("rank %d at %s", p.rank, p.keeper.address) }

func (j *job) startRank(l *launch, k *keeper, rank int32) {
	p := &process{job: j, launch: l, keeper: k, rank: rank}
	l.processes = append(l.processes, p)
	j.processes++
	p.actor = j.spawn(j.delay(), func() {
		err := p.train()
		j.tracef("%v ends: %v", p, err)
		p.judge(err)
		p.done = true
		j.processes--
		if err != nil {
			p.disconnect()
		}
	})
}

func (p *process) judge(err error) {
	switch j := p.job; {
	case err == nil:
	case errors.Is(err, errs.ErrArgument) && len(j.unrelated(p.launch.roster.Addresses)) > 0:
		j.tally["ranks refused for unrelated states"]++
	case p.launch.calm:
		j.failf("%v fails although faults have stopped: %v", p, err)
	case errors.Is(err, errGone):
	case errors.Is(err, machine.ErrRunEnded):
		j.tally["ranks told that the run has ended"]++
	case errors.Is(err, errs.ErrArgument) && p.run == nil:
		j.tally["ranks refused for a conflict"]++
	case !p.gone:
		j.failf("%v gets an unexpected error: %v", p, err)
	}
}

// disconnect ends the connection. A process that was filling a buffer goes on to write rubbish to it.
func (p *process) disconnect() {
	if p.gone {
		return
	}
	j := p.job
	j.tracef("%v is disconnected", p)
	p.gone = true
	j.wake(p.actor)
	if p.member != nil {
		p.member.Leave()
		p.keeper.changed()
	}
	if late := p.filling; late != nil {
		j.tally["ranks that write late"]++
		for range 8 {
			j.after(j.IntN(100), func() { poison(late) })
		}
	}
}

// call is a request to the keeper.
func (p *process) call(request func() error) error {
	p.job.mayPause()
	defer p.keeper.changed()
	return p.keeper.await(&p.gone, request)
}

func (p *process) train() error {
	if err := p.join(); err != nil {
		return err
	}
	if err := p.resume(); err != nil {
		return err
	}
	for number := int64(1); ; number++ {
		p.job.sleep(p.launch.stepTicks + p.job.delay())
		t := p.run.turn(number)
		err := p.save(t)
		if err == nil && t.last {
			err = p.awaitLast()
		}
		// A program may also call Finish as it cleans up after a failure.
		if p.launch.finishes && (err == nil && t.last || errors.Is(err, machine.ErrRunEnded)) {
			return cmp.Or(p.finish(), err)
		}
		if err != nil || t.last {
			return err
		}
	}
}

func (p *process) join() error {
	j, k, roster := p.job, p.keeper, p.launch.roster
	j.sleepUntil(j.IntN(40), func() bool { settling, _ := k.core.Settling(); return !settling })
	err := p.call(func() (err error) {
		if k.core.Occupied() {
			j.after(cutOffTicks, k.decideCutOff)
			return machine.Waiting("the keeper is occupied")
		}
		j.tracef("%v joins", p)
		if state := k.core.Status().State; state == "recording" || state == "paused" {
			j.failf("%v takes the place of a run that is %s", p, state)
		}
		k.started = nil
		p.member, err = k.core.Join(roster, slices.Index(roster.Addresses, k.address), p.rank)
		k.mayControl()
		return err
	})
	if err != nil {
		return err
	}
	return p.call(func() (err error) {
		if p.local, err = p.member.Joined(); err == nil {
			p.run = k.started
		}
		return err
	})
}

// resume reads the rank's share of the newest generation, whose world may have been another.
func (p *process) resume() error {
	j := p.job
	j.mayPause()
	r, err := p.keeper.hold(&p.gone, p.member.HoldNewest)
	switch {
	case errors.Is(err, machine.ErrEmpty) || errors.Is(err, machine.ErrLost):
		j.noteResumed(p.run, nil, err)
		p.discard = errors.Is(err, machine.ErrLost)
		return nil
	case err != nil:
		return err
	}
	defer r.release()
	j.noteResumed(p.run, j.generation(r.place.ID), nil)
	p.discard = p.run.firstStep < r.place.Step
	for rank := int(p.rank) % r.place.Placement.World; rank < r.place.Placement.World; rank += p.run.roster.World {
		if r.readRank(int32(rank)) != nil {
			return nil // The job takes its state from disk.
		}
	}
	j.noteRecovered(p.run)
	return nil
}

func (p *process) save(t *turn) error {
	j, step := p.job, t.step
	if p.rank == t.miscounter {
		step++
	}
	var recorded bool
	err := p.call(func() (err error) {
		if recorded, err = p.member.Begin(step, t.force || p.rank == t.forcer, p.discard); err == nil {
			j.noteAnswer(p, t, recorded)
		}
		return err
	})
	if err != nil || !recorded {
		return err
	}
	aborts := p.rank == t.aborter
	if !aborts || j.oneIn(2) {
		err = p.fill(t)
	}
	if errors.Is(err, errMemory) && !p.launch.calm {
		aborts, err = true, nil
	}
	if err != nil {
		return err
	}
	return p.call(func() error {
		p.filling = nil
		if aborts {
			j.tally["aborted steps"]++
			return p.member.Abort()
		}
		if err := p.member.Commit(); err != nil {
			return err
		}
		t.noteWritten(step)
		if p.rank == 0 && p.launch.reads && p.run.readers < 2 && (!p.launch.tight || p.run.commits > 1) && j.oneIn(2) {
			p.run.readers++
			j.startReader(p.keeper, pick(&j.scheduler, p.member.HoldLast, p.member.HoldNewest))
		}
		return nil
	})
}

func (p *process) fill(t *turn) error {
	j, pieces := p.job, t.piecesOf(p.rank)
	declaration := declare(pieces)
	if err := cmp.Or(declaration.Catalog.Check(p.rank, p.run.roster.World), declaration.Check()); err != nil {
		return err
	}
	var bytes []byte
	err := p.call(func() error {
		buffer, err := p.member.Reserve(declaration)
		p.keeper.noteAllocation(p.rank)
		if buffer != nil {
			bytes = buffer.Bytes()
			j.checkMemory(p)
		} else if err == nil {
			j.tally["steps given up for a hold"]++
		}
		return err
	})
	if bytes == nil {
		return err
	}
	p.filling = bytes
	j.sleep(j.delay())
	spans, _ := declaration.Spans(p.rank, p.local)
	for i, span := range spans {
		copy(bytes[span.At:][:span.Size], pieces[i].bytes()[span.Offset:])
	}
	return nil
}

// awaitLast waits until the rank's last step is committed.
func (p *process) awaitLast() error {
	r, err := p.keeper.hold(&p.gone, p.member.HoldLast)
	if err == nil {
		r.release()
	} else if errors.Is(err, errs.ErrState) && p.run.squeezed && !p.launch.calm {
		return nil // A rank had no memory, and aborted the step.
	}
	return err
}

func (p *process) finish() error {
	first := true
	return p.call(func() error {
		err := p.member.Finish()
		if first { // This call changes the keeper although it waits.
			first = false
			p.run.finished++
			p.job.after(0, p.keeper.changed)
		}
		if err == nil || errors.Is(err, machine.ErrRunEnded) && p.keeper.started == p.run {
			p.job.noteFinish(p, err)
		}
		return err
	})
}
