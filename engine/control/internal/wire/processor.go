package wire

// This file checks and decodes the frames that a MindIO processor sends to a controller.

import (
	"cmp"
	"errors"
	"fmt"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
)

// ErrUnknownType is the error for a frame of a type that no rank sends.
var ErrUnknownType = errors.New("its type is unknown")

// CheckFirstFrame accepts any frame that a MindIO processor of this rank might send. It cannot insist on a
// registration, because a processor that has reconnected does not register again.
func CheckFirstFrame(rank int32, f acclink.Frame) error {
	if _, isReply := mindio.OpOfReply(f.Type); isReply {
		_, err := DecodeMindIOReply(rank, f)
		return err
	}
	switch f.Type {
	case mindio.TypeHeartbeat:
		state, err := mindio.DecodeState(f.Body)
		return cmp.Or(err, CheckSender(rank, state.Rank))
	case mindio.TypeRegister, mindio.TypeReplicaReport, mindio.TypeGroupReport:
		return CheckRegistration(rank, f)
	default:
		return ErrUnknownType
	}
}

// CheckSender refuses a frame that names a rank other than the rank of its connection.
func CheckSender(rank, named int32) error {
	if named != rank {
		return fmt.Errorf("it names rank %d", named)
	}
	return nil
}

// CheckRegistration checks a registration, or a replica or group report that follows it. The reports serve only
// MindIO's repair planning, so their content is not returned.
func CheckRegistration(rank int32, f acclink.Frame) error {
	switch f.Type {
	case mindio.TypeReplicaReport:
		report, err := mindio.DecodeReplicaReport(f.Body)
		if err != nil {
			return err
		}
		return CheckSender(rank, report.Rank)
	case mindio.TypeGroupReport:
		report, err := mindio.DecodeGroupReport(f.Body)
		if err != nil {
			return err
		}
		return CheckSender(rank, report.Rank)
	default:
		named, err := mindio.DecodeRegister(f.Body)
		if err != nil {
			return err
		}
		return CheckSender(rank, named)
	}
}

// DecodeMindIOReply reads one of MindIO's replies, which must be from this rank. The data points into the frame.
func DecodeMindIOReply(rank int32, f acclink.Frame) (Answer, error) {
	reply, long, err := mindio.DecodeReply(f.Body)
	if err != nil {
		return Answer{}, err
	}
	a := Answer{Serial: uint64(reply.SN), Rank: reply.Rank, Status: reply.Status}
	info, _ := mindio.OpOfReply(f.Type)
	if info.Op == action.OpNotifyNormal && reply.Status != 0 {
		a.Rank = rank // A MindIO processor leaves the state in this reply undefined, and the rank with it.
	} else if long {
		a.Data = f.Body
	}
	return a, CheckSender(rank, a.Rank)
}
