package wire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
)

// Introduction is a worker's first frame on every connection.
type Introduction struct {
	Version int `json:"version"`
	// Incarnation is a random string that lasts as long as the worker. It tells a worker that reconnects from a
	// worker that was restarted.
	Incarnation string `json:"incarnation"`
	Host        string `json:"host"`
	PID         int    `json:"pid"`
	Job         string `json:"job,omitempty"`
	// Fence is the newest term that the worker has obeyed or been told of. The worker obeys no older term.
	Fence Term `json:"fence,omitzero"`
	// FirstJoined is when the worker first joined a controller in command. It repeats [Standing.FirstJoined].
	FirstJoined Position `json:"born,omitzero"`
	// Records is an encoded [Record] for each id that the worker remembers, the oldest first.
	Records []byte `json:"history,omitempty"`
	// Standbys says that the worker has other controllers to go to, so this controller must show that it is alive.
	Standbys bool `json:"standbys,omitempty"`
	// Probe says that the worker is with another controller. It only wants this one's welcome, and takes no rank.
	Probe bool `json:"visit,omitempty"`
}

// Standing says whether a controller is in command. It is part of a welcome, and is sent again when the controller
// takes command.
type Standing struct {
	// Epoch is that of the controller's term, or zero while the controller is waiting.
	Epoch int64 `json:"epoch,omitempty"`
	// FirstJoined is for the worker to keep, and to repeat in each later introduction.
	FirstJoined Position `json:"born,omitzero"`
	// ProbeIntervalMS is how often this worker is to probe its other addresses.
	ProbeIntervalMS int64 `json:"visit_ms,omitempty"`
}

// Welcome is a controller's answer to an introduction.
type Welcome struct {
	Version     int    `json:"version"`
	Incarnation string `json:"incarnation"`
	HeartbeatMS int64  `json:"heartbeat_ms,omitempty"`
	// SilenceTimeoutMS is how long the controller may be silent before a worker with standbys leaves it.
	SilenceTimeoutMS int64 `json:"patience_ms,omitempty"`
	Standing
	// Faults is how many faults have come from this worker, so that it can repeat those lost with a link.
	Faults uint64 `json:"faults,omitempty"`
	// Refusal, unless empty, says why the worker may not join. Retry says that it may try again later.
	Refusal string `json:"refusal,omitempty"`
	Retry   bool   `json:"retry,omitempty"`
	// Successor is the term that superseded the controller.
	Successor Term `json:"successor,omitzero"`
}

// EncodeJSON returns the body of one of the three frames that travel as JSON.
func EncodeJSON[T Introduction | Welcome | Standing](message T) []byte {
	body, _ := json.Marshal(message) // Strings and numbers cannot fail.
	return body
}

// DecodeIntroduction returns the records decoded, and clears the introduction's encoded copy of them.
func DecodeIntroduction(body []byte) (Introduction, []Record, error) {
	var i Introduction
	if err := json.Unmarshal(body, &i); err != nil {
		return i, nil, fmt.Errorf("a malformed introduction: %w", err)
	}
	if i.Version < 1 || i.Incarnation == "" {
		return i, nil, errors.New("an introduction without a version or an incarnation")
	}
	records, err := DecodeRecords(i.Records)
	if err != nil {
		return i, nil, fmt.Errorf("an introduction with a malformed history: %w", err)
	}
	i.Records = nil
	return i, records, errors.Join(
		CheckName("incarnation", i.Incarnation), CheckName("host", i.Host), CheckName("job", i.Job),
		i.Fence.check(), CheckEpoch(i.FirstJoined.Epoch))
}

// DecodeWelcome reads the body of a welcome.
func DecodeWelcome(body []byte) (Welcome, error) {
	var w Welcome
	err := json.Unmarshal(body, &w)
	if err == nil {
		err = cmp.Or(CheckName("incarnation", w.Incarnation), CheckEpoch(w.Epoch), w.Successor.check())
	}
	if err != nil {
		return w, fmt.Errorf("a malformed welcome: %w", err)
	}
	return w, nil
}
