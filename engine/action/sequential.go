package action

import (
	"time"

	"rankcall/engine/action/statustable"
)

// callbackGrace is how long a callback is awaited once its rank's reply has shown that the message arrived.
const callbackGrace = 2 * time.Second

// sequential is the strategy of the [MindIO] policy. A round is up to four attempts at delivery, then one wait for
// replies. All ranks of the round are in the same phase.
type sequential struct {
	*Machine
	ranks    []int32 // Of this round.
	phase    phase
	attempts int
	deadline time.Duration // Of the phase.
}

type phase int

const (
	offering phase = iota
	pausing        // After a refusal.
	awaitingCallbacks
	inGrace // Every rank without a callback has answered.
	awaitingReplies
	over
)

func (s *sequential) begin(ranks []int32) {
	s.table.Watch(0)
	s.ranks, s.phase, s.attempts = ranks, offering, 1
}

func (s *sequential) refused(now time.Duration) {
	s.offer.Refusals++
	s.enter(pausing, now+refusalPause)
}

// next runs phases until a phase returns a command. A phase that returns nil has changed the phase or the words, so
// the loop makes progress.
func (s *sequential) next(now time.Duration) (command *Command) {
	for command == nil && s.phase != over {
		switch s.phase {
		case offering:
			command = s.offerGroup(now)
		case pausing:
			command = s.pause(now)
		case awaitingCallbacks, inGrace:
			command = s.awaitCallbacks(now)
		case awaitingReplies:
			command = s.awaitReplies(now)
		}
	}
	return command
}

func (s *sequential) enter(p phase, deadline time.Duration) { s.phase, s.deadline = p, deadline }

func (s *sequential) giveUp(c cause) { s.phase, s.cause = over, c }

func (s *sequential) offerGroup(now time.Duration) *Command {
	if s.nextOffer(s.table, s.action.SN) {
		return s.send()
	}
	s.enter(awaitingCallbacks, now+s.action.Limit)
	return s.quickWait(now, s.ranks)
}

func (s *sequential) pause(now time.Duration) *Command {
	s.table.Watch(0)
	if s.dropLost(s.table) && !s.anyUntaken() {
		s.phase = offering // Only lost ranks stood in the way.
		return nil
	}
	if now < s.deadline {
		return s.wait(1, s.deadline)
	}
	if s.offer.Refusals == maxRefusals {
		for rank := range s.untaken {
			if rec := &s.records[rank]; rec.repeated || s.table.Load(rank).AwaitsCallback() {
				rec.blame = StateRefused
			}
		}
		s.giveUp(causeRefused)
		return nil
	}
	for rank := range s.untaken {
		s.countSend(rank)
	}
	s.phase = offering
	return s.send()
}

func (s *sequential) anyUntaken() bool {
	for range s.untaken {
		return true
	}
	return false
}

// endIfAllOK ends the round if every target has succeeded, which is the usual case and takes one pass over the words.
func (s *sequential) endIfAllOK() bool {
	s.allOK = s.table.CopyIfAllOK(s.words, s.targets)
	if s.allOK {
		s.phase = over
	}
	return s.allOK
}

func (s *sequential) awaitCallbacks(now time.Duration) *Command {
	if s.endIfAllOK() {
		return nil
	}
	if s.phase == inGrace {
		s.table.Watch(statustable.FirstCallbacks)
	} else {
		s.table.Watch(statustable.FirstEvents)
	}
	missing, awaitingBoth, failed := s.countCallbacks()
	switch {
	case missing == 0:
		s.endAttempt(now, failed > 0)
	case s.phase == awaitingCallbacks && awaitingBoth == 0:
		s.enter(inGrace, now+callbackGrace)
	case s.phase == awaitingCallbacks && now < s.deadline:
		return s.wait(awaitingBoth, s.deadline)
	case s.phase == awaitingCallbacks:
		s.blameForLostCallbacks()
		s.giveUp(causeLostCallbacks)
	case now < s.deadline:
		return s.wait(missing, s.deadline)
	default:
		for _, rank := range s.ranks {
			if word := s.table.Load(rank); word.Answered() {
				s.table.AssumeSent(rank)
			}
		}
	}
	return nil
}

// countCallbacks counts the round's ranks whose callback is missing, those of them that have not replied either, and
// the ranks whose callback failed. Lost ranks are left out.
func (s *sequential) countCallbacks() (missing, awaitingBoth, failed int) {
	table := s.table
	for _, rank := range s.ranks {
		switch word := table.Load(rank); {
		case word.Sent() || word.Lost():
		case word.SendFailed():
			failed++
		case word.Answered():
			missing++
		default:
			missing++
			awaitingBoth++
		}
	}
	return missing, awaitingBoth, failed
}

func (s *sequential) blameForLostCallbacks() {
	for _, rank := range s.ranks {
		rec := &s.records[rank]
		if rec.blame != StatePending {
			continue
		}
		if s.table.Load(rank).Sent() {
			rec.blame = StateSilent
		} else {
			rec.blame = StateUndelivered
		}
	}
}

func (s *sequential) endAttempt(now time.Duration, failed bool) {
	if !failed {
		s.enter(awaitingReplies, now+s.action.Limit)
		if s.action.NoReply {
			s.phase = over
		}
		return
	}
	s.table.Watch(0)
	s.startBatch()
	for _, rank := range s.ranks {
		if word := s.table.Load(rank); word.SendFailed() && !word.Lost() {
			s.table.ClearFailedCallback(rank)
			s.addToBatch(rank)
			if s.attempts == maxAttempts {
				s.records[rank].blame = StateUndelivered
			}
		}
	}
	if s.attempts == maxAttempts {
		s.giveUp(causeFailedCallbacks)
		return
	}
	s.attempts++
	s.phase = offering
}

func (s *sequential) awaitReplies(now time.Duration) *Command {
	if s.endIfAllOK() {
		return nil
	}
	table, pending := s.table, 0
	table.Watch(statustable.SettledReplies)
	for _, rank := range s.ranks {
		if word := table.Load(rank); !word.Settled() && !word.Lost() {
			pending++
		}
	}
	if pending > 0 && now < s.deadline {
		return s.wait(pending, s.deadline)
	}
	s.phase = over
	return nil
}
