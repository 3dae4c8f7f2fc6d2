package action

import (
	"sync/atomic"

	"rankcall/engine/internal/errs"
)

// ReplyHook sees each rank's first reply, on the goroutine that handed it over. An action does not end while
// one of its reply hooks runs.
type ReplyHook func(Message)

// StatusHook learns which ranks a failed or cancelled action gave up on; there may be none. It runs on the
// goroutine in [Engine.Process], while the engine is still busy.
type StatusHook func(ranks []int32)

type hooks struct {
	reply         []atomic.Pointer[ReplyHook] // By message type.
	parsers       []atomic.Pointer[Parser]    // By message type.
	defaultParser Parser
	status        atomic.Pointer[StatusHook]
}

func (h *hooks) init(p Protocol) {
	h.reply = make([]atomic.Pointer[ReplyHook], p.MessageTypes)
	h.parsers = make([]atomic.Pointer[Parser], p.MessageTypes)
	h.defaultParser = p.Parser
}

// RegisterReplyHook sets the reply hook of a type. A second call for the type gives [ErrState], and the first hook
// stays.
func (e *Engine) RegisterReplyHook(t MessageType, hook ReplyHook) error {
	if hook == nil {
		return errs.Argument("the reply hook is nil")
	}
	return registerOnce(e.hooks.reply, t, &hook, "reply hook")
}

// RegisterParser sets the parser of a type, which sees every message of that type, stale messages too. A second call
// for the type gives [ErrState], and the first parser stays.
func (e *Engine) RegisterParser(t MessageType, parser Parser) error {
	if parser == nil {
		return errs.Argument("the parser is nil")
	}
	return registerOnce(e.hooks.parsers, t, &parser, "parser")
}

// RegisterStatusHook replaces the status hook.
func (e *Engine) RegisterStatusHook(hook StatusHook) error {
	if hook == nil {
		return errs.Argument("the status hook is nil")
	}
	e.hooks.status.Store(&hook)
	return nil
}

func registerOnce[F any](byType []atomic.Pointer[F], t MessageType, f *F, what string) error {
	if err := checkType(t, len(byType)); err != nil {
		return err
	}
	if !byType[t].CompareAndSwap(nil, f) {
		return errs.State("message type %d already has a %s", t, what)
	}
	return nil
}

func checkType(t MessageType, types int) error {
	if t < 0 || int(t) >= types {
		return errs.Argument("message type %d is outside 0 to %d", t, types-1)
	}
	return nil
}
