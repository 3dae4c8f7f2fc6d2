package failover

import (
	"cmp"
	"errors"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
)

// ErrFenced ends a connection to a controller whose term is older than the worker's fence.
var ErrFenced = errors.New("this worker has obeyed a newer controller")

// ErrSilent ends a connection to a controller that has stopped answering beats.
var ErrSilent = errors.New("the controller has gone silent")

// Follower decides which controller a worker obeys, and when the worker looks for another.
//
// Invariant: Fence never goes back, and the worker obeys no term before it.
type Follower struct {
	// Fence is the newest term that the worker has obeyed or been told of.
	Fence wire.Term
	// Commanded says that the controller of the present connection is in command.
	Commanded bool
	// ProbeInterval is zero unless the present connection is to one of our controllers.
	ProbeInterval time.Duration

	silenceTimeout time.Duration
	// These two add up the pauses given to Tick. So time for which the worker itself was stopped is not counted.
	silence, sinceProbe time.Duration
}

// ResetConnection forgets all but the fence.
func (f *Follower) ResetConnection() { *f = Follower{Fence: f.Fence} }

// RaiseFence takes a term that a superseded controller has told of. The next controller that the worker joins will
// then choose a newer term, whatever its clock says.
func (f *Follower) RaiseFence(term wire.Term) {
	if f.Fence.Before(term) {
		f.Fence = term
	}
}

// SetSilenceTimeout takes [wire.Welcome.SilenceTimeoutMS].
func (f *Follower) SetSilenceTimeout(ms int64) { f.silenceTimeout = milliseconds(ms) }

// Obey takes the standing of the worker's controller, which has this incarnation. An error must end the connection.
func (f *Follower) Obey(controller string, s wire.Standing) error {
	if err := cmp.Or(wire.CheckEpoch(s.Epoch), wire.CheckEpoch(s.FirstJoined.Epoch)); err != nil {
		return err
	}
	if s.Epoch > 0 {
		claimed := wire.Term{Epoch: s.Epoch, Holder: controller}
		if claimed.Before(f.Fence) {
			return ErrFenced
		}
		f.Fence, f.Commanded = claimed, true
	}
	f.ProbeInterval = milliseconds(s.ProbeIntervalMS)
	return nil
}

// Heard notes that bytes have come from the controller.
func (f *Follower) Heard() { f.silence = 0 }

// Tick counts one pause of a worker that has standbys, and says whether to probe them now. An error must end the
// connection.
func (f *Follower) Tick(pause time.Duration) (probe bool, err error) {
	if f.ProbeInterval == 0 {
		return false, nil
	}
	f.silence += pause
	if f.silence > f.silenceTimeout {
		return false, ErrSilent
	}
	f.sinceProbe += pause
	if f.sinceProbe < f.ProbeInterval {
		return false, nil
	}
	f.sinceProbe = 0
	return true, nil
}

// Prefers reads the answer to a probe, and says whether to leave the current controller for the one that answered.
// A worker moves to the newest controller in command or, among waiting controllers, to the earliest in its list.
func (f *Follower) Prefers(current string, answer acclink.Frame, earlierInList bool) bool {
	w, err := wire.DecodeWelcome(answer.Body)
	switch {
	case answer.Type != wire.TypeWelcome || err != nil || w.Refusal != "":
		return false
	case current == "" || w.Incarnation == current:
		return false
	case w.Epoch > 0:
		return !wire.Term{Epoch: w.Epoch, Holder: w.Incarnation}.Before(f.Fence)
	default:
		return !f.Commanded && earlierInList
	}
}

// milliseconds converts a peer's number, which may be negative or huge.
func milliseconds(ms int64) time.Duration {
	return time.Duration(min(max(ms, 0), action.MaxLimit.Milliseconds())) * time.Millisecond
}
