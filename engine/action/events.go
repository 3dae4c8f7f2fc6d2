package action

import (
	"rankcall/engine/action/statustable"
	"rankcall/engine/internal/errs"
)

// These errors are made once, so that a peer's malformed messages cost no formatting or allocation.
var (
	errNegative   = errs.Argument("the status or result is negative")
	errOutside    = errs.Argument("the rank is outside the world")
	errReplySize  = errs.Argument("a reply without a parser must have %d bytes", mindIOReplySize)
	errAttachment = errs.Argument("the reply attaches more than %d bytes", MaxAttachment)
	errUnsteady   = errs.Argument("repeats with attachments have changed statuses more than %d times per rank of the world", statustable.ChangesPerRank)
)

// HandleCallback says what became of one message. An event that is rejected changes nothing: the error wraps
// [ErrArgument] if it is malformed and is [ErrStale] if nothing expects it.
func (e *Engine) HandleCallback(result SendResult, c Context) error {
	return e.record(func(table *statustable.Table) statustable.Outcome { return table.Callback(c.Rank, c.SN, int32(result)) })
}

// HandleReply parses a message, records it and, if it is the rank's first reply, runs the reply hook of its
// type. It rejects events as [Engine.HandleCallback] does.
func (e *Engine) HandleReply(message Message) error {
	w := e.world.Load()
	if w == nil {
		return errNotInitialised
	}
	reply, err := e.parse(message)
	if err != nil {
		return err
	}
	outcome, word := w.table.Reply(reply.Rank, reply.SN, reply.Status, e.now(), reply.Data, reply.ErrorText)
	if outcome != statustable.First {
		return rejection(outcome)
	}
	defer w.table.Settle(reply.Rank, word)
	if hook := e.hooks.reply[message.Type].Load(); hook != nil {
		(*hook)(message)
	}
	return nil
}

func (e *Engine) parse(message Message) (Reply, error) {
	if err := checkType(message.Type, len(e.hooks.parsers)); err != nil {
		return Reply{}, err
	}
	parser := e.hooks.defaultParser
	if own := e.hooks.parsers[message.Type].Load(); own != nil {
		parser = *own
	}
	if parser == nil {
		if len(message.Body) != mindIOReplySize {
			return Reply{}, errReplySize
		}
		return parseMindIOReply(message.Body), nil
	}
	reply := parser(message, Reply{Status: 1, Rank: -1})
	if len(reply.Data)+len(reply.ErrorText) > MaxAttachment {
		return Reply{}, errAttachment
	}
	return reply, nil
}

// DeclareLost declares a rank dead. The running action and later ones neither send to it nor wait for it. An
// answer that it gives before an action ends still counts.
func (e *Engine) DeclareLost(rank int32) error {
	return e.record(func(table *statustable.Table) statustable.Outcome { return table.DeclareLost(rank) })
}

// DeclareBack takes a lost rank back, from the next action on.
func (e *Engine) DeclareBack(rank int32) error {
	return e.record(func(table *statustable.Table) statustable.Outcome { return table.DeclareBack(rank) })
}

// record applies an event to the current status table, and returns an error if the event was rejected.
func (e *Engine) record(event func(*statustable.Table) statustable.Outcome) error {
	w := e.world.Load()
	if w == nil {
		return errNotInitialised
	}
	return rejection(event(w.table))
}

// rejection returns the error for a rejected event, and nil for an accepted event.
func rejection(outcome statustable.Outcome) error {
	switch outcome {
	case statustable.Negative:
		return errNegative
	case statustable.Outside:
		return errOutside
	case statustable.Stale:
		return ErrStale
	case statustable.Unsteady:
		return errUnsteady
	default:
		return nil
	}
}
