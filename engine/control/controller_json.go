package control

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"rankcall/engine/action"
)

// actionJSON is the JSON form of a report, without the ranks' data, which a status leaves out.
type actionJSON struct {
	Op                              action.Op
	Name, ID, Policy, Result, Cause string
	SN                              uint16
	LimitMS                         float64 `json:"limit_ms"`
	ElapsedMS                       float64 `json:"elapsed_ms"`
	Ranks                           []struct {
		Rank                int32
		State, Error        string
		Status              *int32
		Sends               uint32
		ReplyMS             float64 `json:"reply_ms"`
		Recalled, Restarted bool
	}
}

// UnmarshalJSON reads what GET /status gives.
func (s *Status) UnmarshalJSON(text []byte) (err error) {
	type withoutMethods Status
	in := struct {
		*withoutMethods
		Action *actionJSON `json:"action"`
	}{withoutMethods: (*withoutMethods)(s)}
	if err := json.Unmarshal(text, &in); err != nil {
		return err
	}
	s.Action = nil
	if in.Action != nil {
		s.Action, err = in.Action.report()
	}
	return err
}

func (a *actionJSON) report() (r *action.Report, err error) {
	r = &action.Report{
		Op: a.Op, Name: a.Name, ID: a.ID, SN: a.SN, Cause: a.Cause,
		Limit: fromMilliseconds(a.LimitMS), Elapsed: fromMilliseconds(a.ElapsedMS),
		Ranks: make([]action.RankReport, len(a.Ranks)),
	}
	r.Policy, err = action.ParsePolicy(a.Policy)
	if err != nil {
		return nil, err
	}
	r.Result, err = valueNamed(a.Result, action.ResultCancelled)
	if err != nil {
		return nil, err
	}
	for i, in := range a.Ranks {
		state, err := valueNamed(in.State, action.StateNotSent)
		if err != nil {
			return nil, err
		}
		r.Ranks[i] = action.RankReport{
			Rank: in.Rank, State: state, Status: action.NoStatus, Sends: in.Sends, ErrorText: in.Error,
			ReplyTime: fromMilliseconds(in.ReplyMS), Recalled: in.Recalled, Restarted: in.Restarted,
		}
		if in.Status != nil {
			r.Ranks[i].Status = *in.Status
		}
	}
	return r, nil
}

// valueNamed returns the value from zero to last that has this name.
func valueNamed[T interface {
	~uint8 | ~int32
	fmt.Stringer
}](name string, last T) (T, error) {
	for value := T(0); value <= last; value++ {
		if value.String() == name {
			return value, nil
		}
	}
	return 0, fmt.Errorf("%.64q is not an %T", name, last)
}

func fromMilliseconds(ms float64) time.Duration {
	return time.Duration(math.Round(ms * float64(time.Millisecond)))
}
