package mindio

const (
	registerSize = 4
	answerSize   = 12
)

// EncodeRegister returns the body of a registration.
func EncodeRegister(rank int32) []byte {
	return le.AppendUint32(nil, uint32(rank))
}

// DecodeRegister returns the rank that a registration claims.
func DecodeRegister(body []byte) (int32, error) {
	if len(body) != registerSize {
		return 0, wrongSize("a registration", registerSize, body)
	}
	return int32(le.Uint32(body)), nil
}

// Values of an [Answer]'s Result. A real processor takes only AnswerRefused as a failure.
const (
	AnswerAccepted   = 0
	AnswerRefused    = 1
	AnswerOutOfRange = 2
	AnswerRejoining  = 7
)

// Answer is the controller's reply to a registration or a report.
type Answer struct {
	Result   int32
	RepairID int32
	// HotSwitch is arbitrary in a real controller's answer to a report.
	HotSwitch bool
}

// Encode returns the body.
func (a Answer) Encode() []byte {
	b := make([]byte, answerSize)
	le.PutUint32(b, uint32(a.Result))
	le.PutUint32(b[4:], uint32(a.RepairID))
	b[8] = boolByte(a.HotSwitch)
	return b
}

// DecodeAnswer reads the body of an answer.
func DecodeAnswer(body []byte) (Answer, error) {
	if len(body) != answerSize {
		return Answer{}, wrongSize("an answer", answerSize, body)
	}
	return Answer{Result: int32(le.Uint32(body)), RepairID: int32(le.Uint32(body[4:])), HotSwitch: body[8] != 0}, nil
}
