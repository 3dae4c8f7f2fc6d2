package control

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/action/statustable"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// receive acts on a frame from a member. An error means that the frame was ignored.
func (h *hub) receive(p *peer, f acclink.Frame) error {
	switch f.Type {
	case mindio.TypeRegister, mindio.TypeReplicaReport, mindio.TypeGroupReport:
		result, err := int32(mindio.AnswerAccepted), checkEnrolment(p.rank, f)
		if err != nil {
			result = mindio.AnswerRefused
		}
		h.transmit(p, f.Type, f.Seq, mindio.Answer{Result: result, RepairID: h.repairID}.Encode())
		return err
	case mindio.TypeHeartbeat:
		state, err := mindio.DecodeState(f.Body)
		if err != nil {
			return err
		}
		return h.receiveState(p.rank, state)
	case typeBeat:
		at, err := decodeProgress(f.Body, h.members[p.rank].progress.phase)
		if err == nil {
			h.moved(p.rank, at)
		}
		return err
	case typeFault:
		h.members[p.rank].faults++
		h.raiseFault(p.rank, cutBytes(f.Body, MaxText))
		return nil
	case typeAnswer:
		a, err := decodeAnswer(f.Body)
		if err != nil {
			return err
		}
		return h.receiveAnswer(p.rank, a)
	case typeIntroduction:
		return nil
	}
	if _, isReply := mindio.OpOfReply(f.Type); isReply {
		return h.receiveReply(p.rank, f)
	}
	return errUnknownType
}

var errUnknownType = errors.New("its type is unknown")

// checkFirstFrame lets only what a MindIO processor of this rank might send claim the rank. One that has
// reconnected does not register again.
func checkFirstFrame(rank int32, f acclink.Frame) error {
	switch _, isReply := mindio.OpOfReply(f.Type); {
	case isReply:
		_, err := decodeReply(rank, f)
		return err
	case f.Type == mindio.TypeHeartbeat:
		state, err := mindio.DecodeState(f.Body)
		return cmp.Or(err, checkSender(rank, state.Rank))
	case f.Type == mindio.TypeRegister, f.Type == mindio.TypeReplicaReport, f.Type == mindio.TypeGroupReport:
		return checkEnrolment(rank, f)
	default:
		return errUnknownType
	}
}

func checkSender(link, named int32) error {
	if named != link {
		return fmt.Errorf("it names rank %d", named)
	}
	return nil
}

// checkEnrolment checks a registration or a report. The reports serve MindIO's repair planning, so they are not kept.
func checkEnrolment(rank int32, f acclink.Frame) error {
	switch f.Type {
	case mindio.TypeReplicaReport:
		report, err := mindio.DecodeReplicaReport(f.Body)
		if err != nil {
			return err
		}
		return checkSender(rank, report.Rank)
	case mindio.TypeGroupReport:
		report, err := mindio.DecodeGroupReport(f.Body)
		if err != nil {
			return err
		}
		return checkSender(rank, report.Rank)
	default:
		named, err := mindio.DecodeRegister(f.Body)
		if err != nil {
			return err
		}
		return checkSender(rank, named)
	}
}

// mindIOFault is the part of a MindIO processor's state that reports trouble. The zero value reports none.
type mindIOFault struct {
	abnormal  bool
	npuStatus int8
}

// receiveState takes the progress and faults of a MindIO processor. Our workers have their own frames for those.
func (h *hub) receiveState(rank int32, state mindio.State) error {
	m := &h.members[rank]
	if err := checkSender(rank, state.Rank); err != nil || m.who != nil {
		return err
	}
	h.moved(rank, progress{step: state.Step})
	if m.leaving = state.RunStatus == mindio.StatusExit; m.leaving {
		return nil
	}
	fault := mindIOFault{state.RunStatus == mindio.StatusAbnormal, state.NPUStatus}
	if fault != m.fault && fault != (mindIOFault{}) {
		h.raiseFault(rank, fmt.Sprintf("run status %d, NPU status %d, error code %q",
			state.RunStatus, state.NPUStatus, state.ErrorCode))
	}
	m.fault = fault
	return nil
}

// decodeReply reads one of MindIO's replies, which must be from this rank. Its data points into the frame.
func decodeReply(rank int32, f acclink.Frame) (answer, error) {
	reply, long, err := mindio.DecodeReply(f.Body)
	if err != nil {
		return answer{}, err
	}
	a := answer{serial: uint64(reply.SN), rank: reply.Rank, status: reply.Status}
	if info, _ := mindio.OpOfReply(f.Type); info.Op == action.OpNotifyNormal && reply.Status != 0 {
		a.rank = rank // A MindIO processor leaves the state of this reply undefined, rank and all.
	} else if long {
		a.data = f.Body
	}
	return a, checkSender(rank, a.rank)
}

func (h *hub) receiveReply(rank int32, f acclink.Frame) error {
	a, err := decodeReply(rank, f)
	if err != nil || h.call == nil || h.call.op == opNamed || h.members[rank].who != nil {
		return err
	}
	return h.receiveAnswer(rank, a)
}

// receiveAnswer records a reply if it is to the running action. Late ones are normal, and no error.
func (h *hub) receiveAnswer(rank int32, a answer) error {
	if err := checkSender(rank, a.rank); err != nil {
		return err
	}
	if a.status < 0 { // The engine takes none, but a user's callback may return one.
		a.status, a.text = 1, fmt.Sprintf("status %d", a.status)
	}
	m := &h.members[rank]
	if a.id != "" {
		m.ledger.answered(a)
	}
	if h.call == nil || m.serial != h.serial || a.serial != h.serial {
		return nil
	}
	outcome, word := h.table.Reply(rank, uint16(h.serial), a.status, h.clock.now())
	if outcome == statustable.First {
		m.recalled = a.source == recalled
		if len(a.data) > 0 || a.text != "" {
			h.table.Attach(statustable.Note{Rank: rank, Word: word, Data: bytes.Clone(a.data), Text: a.text})
		}
		h.table.Settle(rank, word)
	}
	return nil
}
