package machine

import (
	"cmp"
	"fmt"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
)

// Member is one rank's process in a run.
type Member struct {
	run  *run
	rank int32
	err  error // Set once the member is out of the run.

	turn, step int64 // Of its last Begin.
	// recording is true from a Begin that said so until Commit or Abort, and reserved from Reserve until then.
	recording, reserved bool
	declaration         layout.Declaration
	// buffer is what the rank may be writing to. Only its Commit or Abort hands the buffer to the draft. Otherwise the
	// buffer is freed and never used again, so what a rank from before a restart writes late goes nowhere.
	buffer Buffer

	last     coordinator.Version // What it last committed.
	finished bool
}

// Joined returns the ranks of this machine once the run has started.
func (m *Member) Joined() ([]int32, error) {
	switch r := m.run; {
	case m.err != nil:
		return nil, m.err
	case !r.formed():
		return nil, r.waiting("the job has not gathered")
	case !r.started:
		return nil, r.recovering()
	default:
		return r.ranks(), nil
	}
}

// ready refuses a call that does not fit between two steps.
func (m *Member) ready() error {
	if _, err := m.Joined(); err != nil {
		return err
	}
	if m.recording {
		return errs.State("step %d has been begun, and neither committed nor aborted", m.step)
	}
	return nil
}

// Begin takes the rank's next turn, and says whether it is recorded. With discard, the first may be of any step.
func (m *Member) Begin(step int64, force, discard bool) (recorded bool, err error) {
	if err := m.ready(); err != nil {
		return false, err
	}
	k := m.run.keeper
	switch first := m.turn == 0; {
	case m.finished:
		return false, errs.State("the rank has finished")
	case step < 0:
		return false, errs.Argument("the step is negative: %d", step)
	case !first && step <= m.step:
		return false, errs.Argument("step %d does not come after step %d", step, m.step)
	case first && !discard && k.lost != "":
		return false, fmt.Errorf("%w; discard it to go on without it", k.lostError())
	case first && !discard && k.newest != nil && step < k.newest.Step:
		return false, errs.State("the keepers have step %d, which step %d would replace; resume from it, or discard it", k.newest.Step, step)
	}
	if err := m.run.ended(m.turn + 1); err != nil {
		return false, err
	}
	recorded, err = m.run.admit(m.rank, m.turn+1, step, force)
	if err == nil {
		m.turn, m.step, m.recording, m.reserved = m.turn+1, step, recorded, false
	}
	return recorded, err
}

func (m *Member) checkRecording() error {
	if m.err == nil && !m.recording {
		return errs.State("no step is being recorded")
	}
	return m.err
}

// Reserve returns the buffer for the rank's spans of a checked declaration. It is nil if the draft is being given up,
// and the rank need copy nothing. Reserve releases the lock.
func (m *Member) Reserve(declaration layout.Declaration) (Buffer, error) {
	if err := m.checkRecording(); err != nil {
		return nil, err
	}
	if m.reserved {
		return nil, errs.State("the pieces of step %d have been declared already", m.step)
	}
	r, turn := m.run, m.turn
	_, size := declaration.Spans(m.rank, r.ranks())
	m.reserved, r.draft.sizes[m.rank] = true, size
	buffer, err := r.keeper.allocate(m.rank, size)
	switch {
	case m.checkRecording() != nil || m.turn != turn:
		if err == nil {
			buffer.Free()
		}
		return nil, cmp.Or(m.err, errs.State("the step was aborted"))
	case err != nil && r.mayAbandon(r.draft):
		r.draft.starved = true
		return nil, nil
	case err != nil:
		m.reserved = false
		return nil, errs.Wrap(err, "rank %d", m.rank)
	}
	m.declaration, m.buffer = declaration, buffer
	return buffer, nil
}

// Commit says that the rank has filled its buffer, and writes to it no more.
func (m *Member) Commit() error {
	if err := m.checkRecording(); err != nil {
		return err
	}
	if !m.reserved {
		return errs.State("the pieces of step %d have not been declared", m.step)
	}
	d := m.run.draft
	if m.buffer != nil {
		d.declarations[m.rank] = m.declaration
	}
	m.last = versionOf(d.Generation)
	m.handOver(d)
	return nil
}

// Abort says that the rank writes no more, and that the draft is to be given up.
func (m *Member) Abort() error {
	if err := m.checkRecording(); err != nil {
		return err
	}
	m.handOver(m.run.draft)
	return nil
}

func (m *Member) handOver(d *draft) {
	if m.buffer != nil {
		d.buffers[m.rank] = m.buffer
	}
	m.recording, m.buffer = false, nil
	m.run.answer(d)
}

// Finish says that the rank has reached the job's normal end, and waits until all have. It fails only if the
// keeper is going to keep its state.
func (m *Member) Finish() error {
	if err := m.ready(); err != nil {
		return err
	}
	r := m.run
	if !m.finished && !r.cannotFinish {
		m.finished = true
		r.finished++
		r.end(&coordinator.Ending{After: m.turn, Cause: fmt.Sprintf("rank %d has finished", m.rank), Normal: true})
	}
	switch {
	case r.heard.Finished:
		return nil
	case r.cannotFinish:
		return r.ended(coordinator.Never)
	default:
		return r.waiting("not all ranks have finished")
	}
}

// Leave says that the rank's connection has ended. Its process may still be running.
func (m *Member) Leave() {
	if m.err != nil {
		return
	}
	r, complete := m.run, m.turn
	if m.recording {
		complete--
	}
	m.dismiss(errs.State("the rank has left"))
	switch {
	case !r.started:
		r.offerAgain()
	case !m.finished:
		r.end(&coordinator.Ending{After: complete, Cause: fmt.Sprintf("rank %d has left", m.rank)})
	}
}

func (m *Member) dismiss(cause error) {
	delete(m.run.members, m.rank)
	if m.buffer != nil {
		m.buffer.Free()
	}
	m.err, m.buffer = cause, nil
}
