package action

import (
	"cmp"
	"fmt"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action/statustable"
)

// decided reports whether a rank has answered with a status that counts. The protocol's SilentStatus, unless it is
// zero, counts as no answer.
func (m *Machine) decided(word statustable.Word) bool {
	return word.Answered() && (word.Status() == 0 || word.Status() != m.protocol.SilentStatus)
}

func (m *Machine) succeeded(word statustable.Word) bool {
	if m.action.NoReply {
		return word.Sent() || word.Answered() && m.action.Policy != MindIO
	}
	return word.Answered() && word.Status() == 0
}

// stateOf returns a rank's state. A reply takes precedence over a loss, and a loss over the state in rec.blame.
func (m *Machine) stateOf(rec *rankRecord, word statustable.Word) State {
	switch {
	case rec.entryUnsent():
		return rec.blame
	case m.succeeded(word):
		return StateOK
	case !m.action.NoReply && m.decided(word):
		return StateFailed
	case word.Lost():
		return StateLost
	default:
		return rec.blame
	}
}

// finish ends the action on the words that closeRound copied.
func (m *Machine) finish(now time.Duration, succeeded bool) *Command {
	m.table.Watch(0)
	m.elapsed = now - m.started
	if !m.allOK {
		m.openRanks = append(m.openRanks, m.targets...)
	}
	m.command = Command{Kind: Finish}
	if succeeded {
		m.result = ResultOK
		if entry := m.log.Check(zap.DebugLevel, "action succeeded"); entry != nil {
			entry.Write(m.logFields(m.report(now))...)
		}
		return &m.command
	}

	kind, level := ErrFailed, zap.ErrorLevel
	m.result = ResultFailed
	if m.cause == causeCancelled {
		kind, level = ErrCancelled, zap.WarnLevel
		m.result = ResultCancelled
	}
	m.command.Blamed = m.assignBlame()
	report := m.report(now)
	m.command.Err = fmt.Errorf("%w: %s", kind, report.abridged())
	m.log.Log(level, kind.Error(), m.logFields(report)...)
	return &m.command
}

// assignBlame gives each pending rank its final state, and returns the ranks for the status hook.
func (m *Machine) assignBlame() []int32 {
	// MindIO names every rank that has not answered, even a rank that had no chance to.
	nameAll := m.action.Policy == MindIO && m.cause != causeCancelled
	blamed := []int32{}
	for i, rank := range m.targets {
		rec, word := &m.records[rank], m.words[rank]
		if m.stateOf(rec, word) == StatePending {
			rec.blame = m.lastState(m.sendsOf(i), word)
		}
		state := m.stateOf(rec, word)
		if nameAll {
			if m.action.NoReply && !word.Sent() || !m.action.NoReply && !m.decided(word) {
				blamed = append(blamed, rank)
			}
		} else if state.ToBlame() {
			blamed = append(blamed, rank)
		}
	}
	return blamed
}

// lastState is what becomes of a rank that is still pending when its action ends.
func (m *Machine) lastState(sends uint32, word statustable.Word) State {
	switch {
	case sends == 0:
		return StateNotSent
	case m.cause == causeRefused && word.SendFailed():
		return StateUndelivered
	case m.cause != "":
		return StatePending
	case m.action.NoReply:
		return StateUndelivered
	default:
		return StateSilent
	}
}

func (m *Machine) logFields(r *Report) []zap.Field {
	fields := []zap.Field{
		zap.Uint32("op", uint32(r.Op)),
		zap.String("name", r.Name),
		zap.Uint16("sn", r.SN),
		zap.Stringer("policy", r.Policy),
		zap.Duration("limit", r.Limit),
		zap.Duration("elapsed", r.Elapsed),
		zap.String("ranks", r.abridged()),
	}
	if r.Cause != "" {
		fields = append(fields, zap.String("cause", r.Cause))
	}
	return fields
}

// Report copies the report of the running action, or else of the last one. It is nil if there has been none.
func (m *Machine) Report(now time.Duration) *Report {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.strategy == nil {
		return nil
	}
	return m.report(now)
}

// DropAttachments makes the machine let go of the data and error texts of the action that has ended, which it would
// otherwise keep until the next action begins. Reports that were copied earlier keep them, and later reports lack them.
func (m *Machine) DropAttachments() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.table.TakeAttachments()
	m.attachments = nil
}

func (m *Machine) name() string { return cmp.Or(m.action.Name, m.protocol.Ops[m.action.Op].Name) }

func (m *Machine) report(now time.Duration) *Report {
	r := &Report{
		Op:      m.action.Op,
		Name:    m.name(),
		SN:      m.action.SN,
		Policy:  m.action.Policy,
		Result:  m.result,
		Cause:   string(m.cause),
		Limit:   m.action.Limit,
		Elapsed: m.elapsed,
		Ranks:   make([]RankReport, len(m.targets)),
	}
	if m.result == ResultRunning {
		r.Elapsed = max(now-m.started, 0)
		for _, rank := range m.targets {
			m.words[rank] = m.table.Load(rank)
		}
	}
	// Attachments are taken after the words are read, so that no settled reply lacks its attachment.
	m.attachments = append(m.attachments, m.table.TakeAttachments()...)
	attachments := make(map[int32]*statustable.Attachment, len(m.attachments))
	for i, attachment := range m.attachments {
		// Of several with the rank's status the first is taken, so that a late repeat does not replace it.
		word := m.words[attachment.Rank]
		if word.Answered() && word.SameReply(attachment.Word) && attachments[attachment.Rank] == nil {
			attachments[attachment.Rank] = &m.attachments[i]
		}
	}

	for i, rank := range m.targets {
		rec, word := &m.records[rank], m.words[rank]
		line := RankReport{Rank: rank, State: m.stateOf(rec, word), Status: NoStatus, Sends: m.sendsOf(i)}
		if word.Answered() {
			line.Status = word.Status()
			line.ReplyTime = min(max(m.table.RepliedAt(rank)-m.started, 0), r.Elapsed)
		}
		if attachment := attachments[rank]; attachment != nil {
			line.Data, line.ErrorText = attachment.Data, attachment.Text
		}
		r.Ranks[i] = line
	}
	return r
}
