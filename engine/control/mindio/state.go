package mindio

import (
	"bytes"
	"unicode/utf8"
)

// Values of a [State]'s RunStatus. MindIO has others, for its own repairs.
const (
	StatusNormal   = 0
	StatusAbnormal = 1
	// StatusExit is in the last heartbeat of a real processor that shuts down on purpose.
	StatusExit = 11
)

// MaxErrorCode is the number of bytes that a [State]'s ErrorCode keeps on the wire.
const MaxErrorCode = 15

const (
	stateSize       = 56
	errorCodeOffset = 40
)

// State is the body of a heartbeat, and the end of a long reply. A real controller ignores one with a negative
// Step, a BackupStep below -1, or a status outside 0 to 12.
type State struct {
	Rank int32 `json:"rank"`
	// RepairID is arbitrary in a real processor's long reply and last heartbeat.
	RepairID         int32  `json:"repair_id"`
	Step             int64  `json:"step"`
	RunStatus        int8   `json:"run_status"`
	NPUStatus        int8   `json:"npu_status"`
	DataAvailability int8   `json:"data_availability"`
	DataStatus       int8   `json:"data_status"`
	BackupStep       int64  `json:"backup_step"`
	ErrorCode        string `json:"error_code,omitempty"`
}

// Encode returns the body of a heartbeat. It cuts ErrorCode to [MaxErrorCode] bytes, between characters.
func (s State) Encode() []byte {
	b := make([]byte, stateSize)
	s.put(b)
	return b
}

// DecodeState reads the body of a heartbeat.
func DecodeState(body []byte) (State, error) {
	if len(body) != stateSize {
		return State{}, wrongSize("a heartbeat", stateSize, body)
	}
	return parseState(body), nil
}

func (s State) put(b []byte) {
	le.PutUint32(b, uint32(s.Rank))
	le.PutUint32(b[4:], uint32(s.RepairID))
	le.PutUint64(b[8:], uint64(s.Step))
	b[16], b[17], b[18], b[19] = byte(s.RunStatus), byte(s.NPUStatus), byte(s.DataAvailability), byte(s.DataStatus)
	le.PutUint64(b[32:], uint64(s.BackupStep))
	end := min(len(s.ErrorCode), MaxErrorCode)
	for end > 0 && end < len(s.ErrorCode) && !utf8.RuneStart(s.ErrorCode[end]) {
		end--
	}
	copy(b[errorCodeOffset:], s.ErrorCode[:end])
}

func parseState(b []byte) State {
	code, _, _ := bytes.Cut(b[errorCodeOffset:][:MaxErrorCode], []byte{0})
	return State{
		Rank:             int32(le.Uint32(b)),
		RepairID:         int32(le.Uint32(b[4:])),
		Step:             int64(le.Uint64(b[8:])),
		RunStatus:        int8(b[16]),
		NPUStatus:        int8(b[17]),
		DataAvailability: int8(b[18]),
		DataStatus:       int8(b[19]),
		BackupStep:       int64(le.Uint64(b[32:])),
		ErrorCode:        string(code),
	}
}
