package once

import "rankcall/engine/control/internal/wire"

// RestartTracker decides which ranks a report marks as restarted. The mark warns that an earlier process of the rank
// may have run the id too, which the present process cannot know.
//
// Invariant: a rank is marked if and only if the process that was asked first joined at or after the origin of the id.
//
// For example, "save-7" is first called as action 7 of epoch 100, which makes its origin (100, 7). A process that
// joined at (100, 6) was there before the call, and is not marked. One that joined at (100, 7), during or after that
// action, is marked whenever "save-7" is called again.
//
// Both positions survive the controller. Workers keep their own [Process.FirstJoined] and the
// [wire.ActionKey.Origin] of their ids, and bring them to the next controller.
type RestartTracker struct {
	ranks []rankProcess
	// firstEpoch is the lowest epoch in which any worker first joined, or zero. It stands for the start of the job.
	firstEpoch int64
}

// Process is one life of a rank's worker. The zero Process stands for a MindIO processor, which is never marked.
type Process struct {
	Incarnation string
	// FirstJoined is when the process first joined a controller in command. It is zero until then.
	FirstJoined wire.Position
}

type rankProcess struct {
	Process        // The process that was last admitted.
	commanded bool // This controller has been in command of the rank.
	marked    bool // The mark of the process that was last asked, which may have been replaced since.
}

// NewRestartTracker returns a tracker for a world in which no rank has joined.
func NewRestartTracker(worldSize int) RestartTracker {
	return RestartTracker{ranks: make([]rankProcess, worldSize)}
}

// AssignFirstJoined returns a process that has or is about to have a rank, with the FirstJoined that it must be told.
// claimed is what the process says of itself. now is the controller's position, or zero if it is not in command.
func (t *RestartTracker) AssignFirstJoined(rank int32, claimed Process, now wire.Position) Process {
	p, last := claimed, &t.ranks[rank]
	if now.Epoch > 0 {
		knowsLast := last.commanded && last.Incarnation != ""
		switch {
		case p.FirstJoined == wire.Position{}:
			p.FirstJoined = now
		case knowsLast && last.Incarnation != p.Incarnation:
			// It replaces a process that this controller has commanded. Its claim may come from an older
			// controller on the other side of a partition, and would make it seem older than it is.
			p.FirstJoined = now
		case knowsLast && last.FirstJoined.Compare(p.FirstJoined) > 0:
			// The welcome that corrected its claim was lost with a link.
			p.FirstJoined = last.FirstJoined
		}
		last.commanded = true
	}
	if epoch := p.FirstJoined.Epoch; epoch > 0 && (t.firstEpoch == 0 || epoch < t.firstEpoch) {
		t.firstEpoch = epoch
	}
	return p
}

// Admit records that a process now has the rank. For one of our workers, p must come from
// [RestartTracker.AssignFirstJoined].
func (t *RestartTracker) Admit(rank int32, p Process) { t.ranks[rank].Process = p }

// Process returns the process that was last admitted to a rank.
func (t *RestartTracker) Process(rank int32) Process { return t.ranks[rank].Process }

// WidenOrigin helps to choose the origin of an id that nobody remembers. Start from the controller's position, and
// call it for each present rank of the action.
//
// The id is probably new. But a process that joined after the start of the job and has run no id yet may have
// replaced the only process that knew the id. So the origin moves back to when that process joined, which marks it.
func (t *RestartTracker) WidenOrigin(origin wire.Position, rank int32, log RankLog) wire.Position {
	joined := t.ranks[rank].FirstJoined
	if joined.Compare(wire.Position{Epoch: t.firstEpoch}) > 0 && joined.Compare(origin) < 0 && !log.hasRunAny() {
		return joined
	}
	return origin
}

// JoinedSince applies the invariant to the rank's present process. The origin of an action without an id is zero,
// and marks no rank.
func (t *RestartTracker) JoinedSince(rank int32, origin wire.Position) bool {
	return origin.Epoch > 0 && t.ranks[rank].FirstJoined.Compare(origin) >= 0
}

// Asked fixes the rank's mark when its present process is asked for an action. The mark then stays with that
// process's answer, even if another process takes the rank before the action ends.
func (t *RestartTracker) Asked(rank int32, origin wire.Position) {
	t.ranks[rank].marked = t.JoinedSince(rank, origin)
}

// Marked returns the mark that [RestartTracker.Asked] fixed.
func (t *RestartTracker) Marked(rank int32) bool { return t.ranks[rank].marked }
