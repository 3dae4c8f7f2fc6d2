package action

import (
	"encoding/json"
	"strconv"
	"time"
)

// State is what became of one rank in an action.
type State uint8

const (
	StatePending     State = iota // Still had time to answer.
	StateOK                       // Replied with status 0; with no reply asked for, was sent to.
	StateFailed                   // Replied with another status.
	StateSilent                   // Was sent the message and did not answer within the limit.
	StateLost                     // Was declared lost, or its link stayed down, before it answered.
	StateRefused                  // The send function would not take it.
	StateUndelivered              // The send function took it, but its callback failed or never came.
	StateNotSent                  // The action ended before its turn.
)

var stateNames = []string{"pending", "ok", "failed", "silent", "lost", "refused", "undelivered", "not_sent"}

func (s State) String() string { return nameOf(stateNames, s) }

// ToBlame reports that the rank had its chance and gave no answer. A rank that failed did answer.
func (s State) ToBlame() bool { return s >= StateSilent && s <= StateUndelivered }

func (s State) isFault() bool { return s == StateFailed || s.ToBlame() }

// Result is how an action stands as a whole.
type Result int32

const (
	ResultRunning Result = iota
	ResultOK
	ResultFailed
	ResultCancelled
)

var resultNames = []string{"running", "ok", "failed", "cancelled"}

func (r Result) String() string { return nameOf(resultNames, r) }

func nameOf[T ~uint8 | ~int32](names []string, value T) string {
	if int(value) < 0 || int(value) >= len(names) {
		return strconv.Itoa(int(value))
	}
	return names[value]
}

// NoStatus is the status of a rank that has not replied.
const NoStatus = -1

// Report is a copy of how an action stands or ended. Later events do not change it.
type Report struct {
	Op      Op
	Name    string // Of the op.
	ID      string // The id that the caller gave the action. Only a controller's actions have an id.
	SN      uint16
	Policy  Policy
	Result  Result
	Cause   string // Why the action ended before all ranks had had their time, if it did. For people to read.
	Limit   time.Duration
	Elapsed time.Duration
	Ranks   []RankReport // Each target once, in the order in which the action first listed them.
}

// RankReport is one rank's part of a report.
type RankReport struct {
	Rank  int32
	State State
	// Recalled is only for an action with an id. It says that the reply comes from a run that an earlier call started.
	Recalled bool
	// Restarted is only for an action with an id. It says that the rank's process may have started after the id was
	// first used, so the process that it replaced may have run the action too.
	Restarted bool
	Status    int32         // Of its last reply, or NoStatus.
	Sends     uint32        // How often the send function was asked to send to it.
	ReplyTime time.Duration // From the start of the action to its reply, if it has one.
	Data      []byte        // Attached to its reply. Reports of one action share it, so do not change it.
	ErrorText string        // Attached to its reply.
}

// Count is the number of ranks in a state.
func (r *Report) Count(state State) int {
	n := 0
	for i := range r.Ranks {
		if r.Ranks[i].State == state {
			n++
		}
	}
	return n
}

type reportJSON struct {
	OK        bool       `json:"ok"`
	Result    string     `json:"result"`
	Cause     string     `json:"cause,omitempty"`
	Op        Op         `json:"op"`
	Name      string     `json:"name"`
	ID        string     `json:"id,omitempty"`
	SN        uint16     `json:"sn"`
	Policy    string     `json:"policy"`
	LimitMS   float64    `json:"limit_ms"`
	ElapsedMS float64    `json:"elapsed_ms"`
	Counts    countsJSON `json:"counts"`
	Ranks     []rankJSON `json:"ranks"`
}

// countsJSON is a struct because encoding a map would take a large part of a small report's time.
type countsJSON struct {
	Failed      int `json:"failed"`
	Lost        int `json:"lost"`
	NotSent     int `json:"not_sent"`
	OK          int `json:"ok"`
	Pending     int `json:"pending"`
	Refused     int `json:"refused"`
	Silent      int `json:"silent"`
	Undelivered int `json:"undelivered"`
}

type rankJSON struct {
	Rank     int32    `json:"rank"`
	State    string   `json:"state"`
	Status   *int32   `json:"status,omitempty"`
	Sends    uint32   `json:"sends"`
	ReplyMS  *float64 `json:"reply_ms,omitempty"`
	Data     []byte   `json:"data,omitempty"`
	DataSize int      `json:"data_size,omitempty"`
	Error    string   `json:"error,omitempty"`

	Recalled  bool `json:"recalled,omitempty"`
	Restarted bool `json:"restarted,omitempty"`
}

// MarshalJSON gives the form that docs/report.md describes.
func (r *Report) MarshalJSON() ([]byte, error) { return json.Marshal(r.jsonForm()) }

// MetadataJSON is the JSON form with the size of each rank's data in place of the data.
func (r *Report) MetadataJSON() ([]byte, error) {
	out := r.jsonForm()
	for i := range out.Ranks {
		rank := &out.Ranks[i]
		rank.Data, rank.DataSize = nil, len(rank.Data)
	}
	return json.Marshal(out)
}

func (r *Report) jsonForm() reportJSON {
	out := reportJSON{
		OK:        r.Result == ResultOK,
		Result:    r.Result.String(),
		Cause:     r.Cause,
		Op:        r.Op,
		Name:      r.Name,
		ID:        r.ID,
		SN:        r.SN,
		Policy:    r.Policy.String(),
		LimitMS:   milliseconds(r.Limit),
		ElapsedMS: milliseconds(r.Elapsed),
		Counts: countsJSON{
			Failed: r.Count(StateFailed), Lost: r.Count(StateLost), NotSent: r.Count(StateNotSent), OK: r.Count(StateOK),
			Pending: r.Count(StatePending), Refused: r.Count(StateRefused), Silent: r.Count(StateSilent),
			Undelivered: r.Count(StateUndelivered),
		},
		Ranks: make([]rankJSON, len(r.Ranks)),
	}
	replyMS := make([]float64, len(r.Ranks))
	for i := range r.Ranks {
		rank := &r.Ranks[i]
		out.Ranks[i] = rankJSON{
			Rank: rank.Rank, State: rank.State.String(), Sends: rank.Sends, Data: rank.Data, Error: rank.ErrorText,
			Recalled: rank.Recalled, Restarted: rank.Restarted,
		}
		if rank.Status != NoStatus {
			replyMS[i] = milliseconds(rank.ReplyTime)
			out.Ranks[i].Status, out.Ranks[i].ReplyMS = &rank.Status, &replyMS[i]
		}
	}
	return out
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
