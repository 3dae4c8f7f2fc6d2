package action

import (
	"strconv"
	"strings"
	"time"

	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// ExitEvidence is what the end of a link says about whether the rank's process has exited. It decides the grace:
// how long an action awaits the rank before it counts as lost. MindIO's [OpSaveCkpt] and [OpRename] await a rank
// whose link ends while they run for their whole limit, and [OpPause] for at least 9 s.
type ExitEvidence int32

const (
	// ExitUnknown is for a link that the network may have reset. A rank may reconnect only when it has finished the
	// action, so a rank that has the message is awaited for the whole limit, and any other for 9 s.
	ExitUnknown ExitEvidence = iota
	// ExitLikely gives the rank 9 s.
	ExitLikely
	// ExitCertain gives the rank 1.5 s.
	ExitCertain
)

var errEvidence = errs.Argument("the evidence is not unknown (0), likely (1) or certain (2)")

// LinkDown says that the transport's connection to a rank has ended. The running action keeps offering the rank its
// message, and counts it as lost if it has not come back within the grace.
//
// The [MindIO] policy ignores links, and so does an action that asks for no reply.
func (e *Engine) LinkDown(rank int32, exit ExitEvidence) error {
	if exit < ExitUnknown || exit > ExitCertain {
		return errEvidence
	}
	return e.record(func(table *statustable.Table) statustable.Outcome {
		return table.SetLink(rank, statustable.LinkDownExitUnknown+statustable.Link(exit))
	})
}

// LinkUp says that a rank has a new connection. If the rank has not answered the running action, it is sent the
// message again with the same sn, because the message or its reply may have been lost with the old connection.
func (e *Engine) LinkUp(rank int32) error {
	return e.record(func(table *statustable.Table) statustable.Outcome { return table.SetLink(rank, statustable.LinkUp) })
}

// ParseLinkGrace reads seconds, such as "2.5", or a duration with a unit, such as "500ms", with white space or
// quotes around it. The result is in whole milliseconds. Empty text gives zero, which stands for the default, so
// a grace of zero gives 1 ms.
func ParseLinkGrace(text string) (time.Duration, error) {
	duration := strings.ToLower(strings.Trim(text, settingPadding))
	if duration == "" {
		return 0, nil
	}
	if number, unit, spaced := strings.Cut(duration, " "); spaced && (unit == "s" || unit == "ms") {
		duration = number + unit
	} else if _, err := strconv.ParseFloat(duration, 64); err == nil {
		duration += "s"
	}
	grace, err := time.ParseDuration(duration)
	if err != nil || grace < 0 || grace > MaxLimit {
		return 0, errs.Argument("link grace %.64q is not a time of at most 30 days, such as 2, 0.5 or 500ms", text)
	}
	return max(grace.Round(time.Millisecond), time.Millisecond), nil
}
