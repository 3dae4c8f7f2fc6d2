package brpc

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"

	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

// Request is a call at its server. Any goroutine may answer it; the first answer counts.
type Request struct {
	// Body belongs to the handler, which may release it or keep it.
	Body   *Body
	Caller *Caller

	id        int64
	logID     int64
	size      int
	withdrawn atomic.Bool // Set with Caller.mu held.

	// Caller.mu guards these.
	link       *link // Where the call was last seen.
	answered   bool
	onWithdraw func()
	reply      reply
	frame      uint64 // The number of the reply on link.
}

type reply struct {
	response    pb.ResponseMeta
	compression transport.Compression
	body        *Body
}

// Reply answers the request, and takes ownership of the body. If the body is past the size limit, or the client has
// left too many replies unread, Reply returns an error and sends the client that error instead.
func (r *Request) Reply(body *Body) error {
	settings := r.Caller.settings
	if err := cmp.Or(settings.CheckSize(body.size()), r.Caller.checkRoom(body.size())); err != nil {
		r.Fail(transport.ErrInternal, fmt.Errorf("the reply: %w", err))
		return err
	}
	packed, kind := compress(body, settings.Compression)
	if kind != transport.Uncompressed {
		body.Message = packed
	}
	r.Caller.answer(r, 0, "", kind, body)
	return nil
}

// Fail gives the caller an error.
func (r *Request) Fail(code transport.Code, cause error) {
	r.Caller.answer(r, code, TextOf(cause), transport.Uncompressed, nil)
}

// Refuse is Fail for a request that is itself wrong. It also logs the cause.
func (r *Request) Refuse(code transport.Code, cause error) {
	r.Caller.settings.Logger.Warn("refused a request",
		zap.Stringer("from", r.Caller.address), zap.NamedError("as", code), zap.Error(cause))
	r.Fail(code, cause)
}

// Recover is deferred round a handler, whose panic then fails only its own request.
func (r *Request) Recover() {
	if cause := recover(); cause != nil {
		r.Caller.settings.Logger.Error("a handler panicked", zap.Any("cause", cause), zap.StackSkip("stack", 2))
		r.Fail(transport.ErrInternal, fmt.Errorf("the handler panicked: %v", cause))
	}
}

// sendReply queues the reply on the request's link. It is called with r.Caller.mu held.
func (r *Request) sendReply() {
	meta := pb.Meta{Response: &r.reply.response, Compression: (*int32)(&r.reply.compression), CorrelationId: &r.id}
	r.frame = r.link.send(&meta, r.reply.body, r.Caller.pendingCalls == 0 && !r.Caller.moreRequests)
}
