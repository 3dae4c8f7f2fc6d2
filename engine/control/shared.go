package control

// This file has the limits, errors and helpers that both ends use.

import (
	"errors"
	"net"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/errs"
)

// Limits. Input past a limit is refused with [action.ErrArgument].
const (
	// MaxPayload, 10,477,568 bytes, is the limit of an action's payload and of a reply's data. With a name or an
	// error text and the fields round them, it fills a frame of 10 MiB.
	MaxPayload = wire.MaxPayload
	// MaxName, 255 bytes, is the limit of an action's name or id, a phase, a host name and a job id.
	MaxName = wire.MaxName
	// MaxText, 4,096 bytes, is the limit of a fault or an error text. A longer text is truncated, not refused.
	MaxText = wire.MaxText
)

// RememberedIDs, 64, is how many ids a worker keeps the results of: those that it was last called with. It refuses
// an older id.
const RememberedIDs = wire.MaxRecords

// MindIOPrefix and an op's name make the name under which a worker handles that op: "mindio.saveckpt".
const MindIOPrefix = wire.MindIOPrefix

// WaitPhase, "wait", is the phase with which a loop marks the time in which it waits for other ranks. The rest of a
// step is the rank's work, by which the controller finds each [Straggler]. Entering and leaving it is no progress.
const WaitPhase = wire.WaitPhase

// StacksAction is the name of the action that asks for the ranks' stacks, which Python's workers handle by themselves.
// Its handler must only look. It needs no majority, and runs however many other handlers hang.
const StacksAction = "dump_stacks"

// Besides these, errors wrap those of package action.
var (
	// ErrRefused means that the controller refused a worker.
	ErrRefused = failover.ErrRefused
	// ErrSuperseded means that a worker has obeyed a newer controller. This controller will never command again.
	ErrSuperseded = errors.New("a newer controller has taken command")
	// ErrNoQuorum refuses a call because too few ranks are connected; see [Call.MinRanks]. It wraps [action.ErrState].
	ErrNoQuorum = errs.State("too few ranks are connected")
)

// hasRepairID reports whether the request of an op carries a repair id. Both ends repeat the last that they saw.
func hasRepairID(op action.Op) bool {
	switch op {
	case action.OpRepair, action.OpRollback, action.OpSaveCkpt, action.OpDowngradeRebuild, action.OpUpgradeRebuild,
		action.OpPtComm, action.OpUpgradeRepair, action.OpUpgradeRollback:
		return true
	default:
		return false
	}
}

// rootCause is the text by which repeats of an error are recognised. It leaves out the local port, which differs
// from one try to the next.
func rootCause(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	return err.Error()
}
