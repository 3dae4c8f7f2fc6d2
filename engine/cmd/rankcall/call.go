package main

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"rankcall/engine/action"
	"rankcall/engine/control"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/errs"
)

// callLine is one line of the controller's input.
type callLine struct {
	Op        string            `json:"op"`
	Name      string            `json:"name"`
	ID        *string           `json:"id"`
	TimeoutMS *float64          `json:"timeout_ms"`
	Policy    string            `json:"policy"`
	MinRanks  *int              `json:"min_ranks"`
	Messages  []json.RawMessage `json:"messages"`
	message
}

// message is what some ranks get: the top level of a line, or one of its "messages".
type message struct {
	// Targets are the ranks to call. The field hides Request.Ranks, which has the same key, so a line gives
	// Request.Ranks as "op_ranks".
	Targets       json.RawMessage `json:"ranks"`
	OpRanks       []int32         `json:"op_ranks"`
	Payload       *string         `json:"payload"`
	PayloadBase64 *string         `json:"payload_base64"`
	// RenameRank hides Request.Rank. It is a pointer so that "rank":0, mistyped for "ranks", can be told from no key.
	RenameRank *int32 `json:"rank"`
	mindio.Request
}

func parseCall(text []byte, world int) (call control.Call, err error) {
	var line callLine
	if err := checkJSON(text); err != nil {
		return call, err
	}
	if err := decodeJSON(text, &line); err != nil {
		return call, err
	}
	call.Name = line.Name
	if line.ID != nil {
		call.ID = *line.ID
		if call.ID == "" {
			return call, errors.New(`"id" is empty`)
		}
	}
	if call.Policy, err = action.ParsePolicy(line.Policy); err != nil {
		return call, err
	}
	if ms := line.TimeoutMS; ms != nil {
		if *ms < 1 || *ms > float64(action.MaxLimit.Milliseconds()) {
			return call, fmt.Errorf(`"timeout_ms" must be from 1 to %d, not %v`, action.MaxLimit.Milliseconds(), *ms)
		}
		call.Timeout = time.Duration(*ms * float64(time.Millisecond))
	}
	if n := line.MinRanks; n != nil {
		if *n < 1 || *n > world {
			return call, fmt.Errorf(`"min_ranks" must be from 1 to the world's %d, not %d`, world, *n)
		}
		call.MinRanks = *n
	}
	call.Groups, err = line.groups(newRankSet(world))
	return call, err
}

func (l *callLine) groups(targets rankSet) (groups []control.Group, err error) {
	op, err := l.op()
	switch {
	case err != nil:
		return nil, err
	case l.Messages == nil:
		group, err := l.group(op, targets)
		return []control.Group{group}, err
	case len(l.Messages) == 0:
		return nil, errors.New(`"messages" is empty`)
	case !reflect.ValueOf(l.message).IsZero():
		return nil, errors.New(`with "messages", the ranks, the payload and the op's fields go in each of them`)
	}
	for i, text := range l.Messages {
		group, err := parseMessage(text, op, targets)
		if err != nil {
			return nil, fmt.Errorf("messages[%d]: %w", i, err)
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// op returns the MindIO op that the line names, or nil for a named action.
func (l *callLine) op() (*action.Op, error) {
	switch {
	case l.Op != "" && l.Name != "":
		return nil, errors.New(`give "op" or "name", not both`)
	case l.Name != "":
		return nil, nil
	case l.Op == "":
		return nil, errors.New(`it needs an "op" or a "name"`)
	}
	info, err := mindio.ParseOp(l.Op)
	return &info.Op, err
}

func parseMessage(text []byte, op *action.Op, targets rankSet) (control.Group, error) {
	var m message
	if err := decodeJSON(text, &m); err != nil {
		return control.Group{}, err
	}
	if m.Targets == nil {
		return control.Group{}, errors.New(`it needs "ranks"`)
	}
	return m.group(op, targets)
}

func (m *message) group(op *action.Op, targets rankSet) (group control.Group, err error) {
	if m.RenameRank != nil && (op == nil || *op != action.OpRename) {
		return group, errors.New(`only the op rename has a "rank"; the ranks to call go in "ranks"`)
	}
	if group.Ranks, err = parseTargets(m.Targets, targets); err != nil {
		return group, fmt.Errorf(`"ranks": %w`, err)
	}
	group.Everyone = m.Targets == nil
	if op == nil {
		group.Payload, err = m.payload()
	} else {
		group.MindIO, err = m.request(*op, targets.world)
	}
	return group, err
}

// parseTargets returns the ranks to call, and adds them to targets. It returns nil only if the key is absent.
func parseTargets(text json.RawMessage, targets rankSet) (ranks []int32, err error) {
	if text == nil {
		return nil, nil
	}
	var ranges string
	if json.Unmarshal(text, &ranges) == nil {
		return targets.addRanges(ranges)
	}
	if json.Unmarshal(text, &ranks) != nil {
		return nil, errors.New(`expected an array of ranks, or a string such as "0-3,7"`)
	}
	if len(ranks) == 0 {
		return nil, errNoRanks
	}
	for _, rank := range ranks {
		if err := targets.add(int64(rank)); err != nil {
			return nil, err
		}
	}
	return ranks, nil
}

func (m *message) payload() ([]byte, error) {
	switch {
	case m.OpRanks != nil || !reflect.ValueOf(m.Request).IsZero():
		return nil, errors.New(`a named action takes a payload, not the fields of an op; per-rank payloads go in "messages"`)
	case m.Payload != nil && m.PayloadBase64 != nil:
		return nil, errors.New(`give "payload" or "payload_base64", not both`)
	case m.Payload != nil:
		return []byte(*m.Payload), nil
	case m.PayloadBase64 == nil:
		return nil, nil
	}
	payload, err := base64.StdEncoding.DecodeString(*m.PayloadBase64)
	if err != nil {
		return nil, fmt.Errorf(`"payload_base64": %w`, err)
	}
	return payload, nil
}

func (m *message) request(op action.Op, world int) (*mindio.Request, error) {
	if m.Payload != nil || m.PayloadBase64 != nil {
		return nil, errors.New(`an op takes no payload; only an action with a "name" does`)
	}
	request := m.Request
	request.Op, request.Ranks = op, m.OpRanks
	if m.RenameRank != nil {
		request.Rank = *m.RenameRank
	}
	// The controller would refuse a bad request too, but would call op_ranks "ranks".
	if err := request.Check(world, "op_ranks"); err != nil {
		return nil, errors.New(errs.Reason(err))
	}
	return &request, nil
}
