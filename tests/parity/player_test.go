package parity

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"rankcall/engine/action"
)

// player drives an engine through steps. It stands in for the host's server and send function too.
type player struct {
	engine      *action.Engine
	policy      action.Policy
	plainSender bool
	delayed     sync.WaitGroup

	mu          sync.Mutex // Never held while the engine is called.
	initialised bool
	step        *event
	trace       *trace
	offers      map[int32]int
	sleeping    int
	cancel      context.CancelFunc // Of the running action.
}

func (p *player) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func resultOf(err error) int {
	if err != nil {
		return 1
	}
	return 0
}

func (p *player) play(id int, step *event) *trace {
	t := &trace{}
	p.locked(func() { p.step, p.trace, p.offers = step, t, map[int32]int{} })
	switch {
	case step.Init != nil:
		p.initialize(step, t)
	case step.Process != nil:
		p.processStep(step, t)
	case step.Hook != "":
		p.register(id, step)
	default:
		t.Ret = new(p.deliver(step, 0, action.Context{}))
	}
	p.delayed.Wait()
	slices.SortFunc(t.Hooks, func(a, b [6]int) int { return slices.Compare(a[:], b[:]) })
	return t
}

func (p *player) initialize(step *event, t *trace) {
	var send action.SendFunc
	if !step.Null {
		send = p.send
	}
	err := p.engine.Initialize(send, *step.Init)
	p.initialised = p.initialised || err == nil
	t.Ret = new(resultOf(err))
	if step.List {
		t.SentTypes, t.ReplyTypes = []action.MessageType{}, []action.MessageType{}
		if p.initialised {
			t.SentTypes, t.ReplyTypes = action.MindIORequestTypes(), action.MindIOReplyTypes()
		}
	}
}

func actionOf(e *event) action.Action {
	a := action.Action{Op: action.Op(*e.Process), SN: valueOr(e.SN, 0), NoReply: !e.waits(), Retries: e.Retry}
	for i, group := range e.Info {
		a.Groups = append(a.Groups, action.Group{Type: group.Type, Body: []byte{byte(i)}, Ranks: group.Ranks})
	}
	return a
}

func (p *player) processStep(step *event, t *trace) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p.locked(func() { p.cancel = cancel })
	a, began := actionOf(step), time.Now()
	_, err := p.engine.Process(ctx, a)
	p.locked(func() { p.cancel, t.Open = nil, p.sleeping })

	t.Ret, t.Secs = new(resultOf(err)), new(int(time.Since(began).Round(time.Second).Seconds()))
	t.Info = [][]int32{}
	for _, group := range a.Groups {
		t.Info = append(t.Info, group.Ranks)
	}
	if step.Report {
		t.Report = new("")
		if report := p.engine.Report(); report != nil {
			*t.Report = report.String()
		}
	}
}

func (p *player) send(messageType action.MessageType, body []byte, offer action.Offer) (refusal error) {
	call := &send{Type: messageType, Body: body[0], Ranks: append([]int32{}, offer.Ranks...)}
	call.Ctx, call.Events = [][2]int32{}, []int{}
	for _, c := range offer.Contexts {
		call.Ctx = append(call.Ctx, [2]int32{c.Rank, int32(c.SN)})
	}
	p.locked(func() { p.trace.Sends = append(p.trace.Sends, call) })

	later := map[int][]func(){}
	for i, rank := range offer.Ranks {
		if rank == action.Taken && !p.plainSender {
			continue
		}
		attempt := p.step.attemptOf(rank, p.offers[rank])
		p.offers[rank]++
		if attempt.refuse {
			refusal = errors.New("refused")
			if p.plainSender {
				break
			}
			continue
		}
		for _, e := range attempt.events {
			slot, given := len(call.Events), offer.Contexts[i]
			call.Events = append(call.Events, 0)
			run := func() {
				value := p.deliver(&e, messageType, given)
				p.locked(func() { call.Events[slot] = value })
			}
			if e.At == nil {
				run()
			} else {
				later[*e.At] = append(later[*e.At], run)
			}
		}
		if !p.plainSender {
			offer.Ranks[i] = action.Taken
		}
	}
	for ms, events := range later {
		p.delayed.Go(func() {
			time.Sleep(time.Duration(ms) * time.Millisecond)
			for _, run := range events {
				run()
			}
		})
	}
	return refusal
}

// deliver runs one event, in the course of sending a message of this type with this context.
func (p *player) deliver(e *event, sending action.MessageType, given action.Context) int {
	rank, sn := uint32(valueOr(e.Rank, given.Rank)), uint32(valueOr(e.SN, given.SN))
	switch {
	case e.CB != nil:
		if !p.routes(action.MindIORequestTypes(), valueOr(e.Type, sending)) {
			return -1
		}
		c, err := action.ParseContext(pack(e.Len, rank, sn))
		if err == nil {
			err = p.engine.HandleCallback(action.SendResult(*e.CB), c)
		}
		return resultOf(err)
	case e.Reply != nil:
		message := action.Message{Type: valueOr(e.Type, sending+1), Body: pack(e.Len, uint32(*e.Reply), sn, rank)}
		if !p.routes(action.MindIOReplyTypes(), message.Type) {
			return -1
		}
		return resultOf(p.engine.HandleReply(message))
	case e.Gone != nil && p.policy == action.MindIO:
		return resultOf(errors.Join(p.engine.DeclareLost(*e.Gone), p.engine.DeclareBack(*e.Gone)))
	case e.Gone != nil:
		return resultOf(p.engine.LinkDown(*e.Gone, action.ExitUnknown))
	case e.Lost != nil:
		return resultOf(p.engine.DeclareLost(*e.Lost))
	case e.Back != nil:
		return resultOf(p.engine.DeclareBack(*e.Back))
	case e.Cancel:
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.cancel == nil {
			return 1
		}
		p.cancel()
		return 0
	default:
		_, err := p.engine.Process(context.Background(), actionOf(e))
		return resultOf(err)
	}
}

func (p *player) routes(types []action.MessageType, t action.MessageType) bool {
	return p.initialised && slices.Contains(types, t)
}

// pack lays 32-bit fields end to end, cut or padded to a length if one is given.
func pack(length *int, fields ...uint32) []byte {
	var b []byte
	for _, field := range fields {
		b = binary.LittleEndian.AppendUint32(b, field)
	}
	size := max(valueOr(length, len(b)), 0)
	return append(b, make([]byte, size)...)[:size]
}

func unpack(body []byte) action.Reply {
	b := append(slices.Clone(body), make([]byte, 12)...)
	return action.Reply{
		Status: int32(binary.LittleEndian.Uint32(b)),
		SN:     binary.LittleEndian.Uint16(b[4:]),
		Rank:   int32(binary.LittleEndian.Uint32(b[8:])),
	}
}

// register ignores errors, as the class does.
func (p *player) register(id int, step *event) {
	var (
		status action.StatusHook
		reply  action.ReplyHook
		parser action.Parser
	)
	if !step.Null {
		status = func(ranks []int32) {
			p.locked(func() { p.trace.Marked = append(p.trace.Marked, append([]int32{}, ranks...)) })
			p.nest(step)
		}
		reply = func(m action.Message) { p.replyHook(id, step, m) }
		parser = func(m action.Message, preset action.Reply) action.Reply { return p.parser(id, step, m, preset) }
	}
	switch step.Hook {
	case "status":
		_ = p.engine.RegisterStatusHook(status)
	case "reply":
		_ = p.engine.RegisterReplyHook(*step.Type, reply)
	case "parser":
		_ = p.engine.RegisterParser(*step.Type, parser)
	}
}

func (p *player) nest(hook *event) {
	if hook.Call != nil {
		result := p.deliver(hook.Call, 0, action.Context{})
		p.locked(func() { p.trace.Nested = append(p.trace.Nested, result) })
	}
}

func (p *player) recordHook(id int, hook *event, m action.Message) action.Reply {
	raw := unpack(m.Body)
	call := [6]int{id, int(m.Type), len(m.Body), int(raw.Status), int(raw.SN), int(raw.Rank)}
	p.locked(func() { p.trace.Hooks = append(p.trace.Hooks, call) })
	p.nest(hook)
	return raw
}

func (p *player) replyHook(id int, hook *event, m action.Message) {
	if hook.Sleep != nil {
		p.locked(func() { p.sleeping++ })
		defer p.locked(func() { p.sleeping-- })
	}
	raw := p.recordHook(id, hook, m)
	time.Sleep(time.Duration(hook.Sleep[strconv.Itoa(int(raw.Rank))]) * time.Millisecond)
}

func (p *player) parser(id int, hook *event, m action.Message, reply action.Reply) action.Reply {
	raw := p.recordHook(id, hook, m)
	if len(m.Body) < 12 {
		return reply
	}
	for _, field := range valueOr(hook.Fill, []string{"status", "sn", "rank"}) {
		switch field {
		case "status":
			reply.Status = valueOr(hook.Force, raw.Status)
		case "sn":
			reply.SN = raw.SN
		case "rank":
			reply.Rank = raw.Rank
		}
	}
	return reply
}
