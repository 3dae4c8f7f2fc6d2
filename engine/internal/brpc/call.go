package brpc

import (
	"time"

	"rankcall/engine/transport"
)

// Method names a service, with its package, and one of its methods.
type Method struct{ Service, Name string }

// Call is one request. It belongs to the client from Start on.
type Call struct {
	Method Method
	Body   *Body
	LogID  int64
	// Repeatable says that running the call twice does no harm, so the server need not keep its reply.
	Repeatable bool
	// RepeatableOnlyAtOurs limits Repeatable to our own servers.
	RepeatableOnlyAtOurs bool
	// KeepReply makes our own server keep the reply of a Repeatable call too. A second run would see the effects of
	// later calls.
	KeepReply bool
	// Ordered keeps later calls from overtaking this call at a server that is not ours: they are not sent until it has
	// ended.
	Ordered bool
	// Urgent is for a small call that a full queue must not refuse.
	Urgent bool
	// Withdrawal says what is done if the call times out or is cancelled after it has been sent.
	Withdrawal Withdrawal
	// Timeout, unless zero, takes the place of the settings' CallTimeout.
	Timeout time.Duration
	// Done is called once, with the reply or an error, and must not block. It owns the reply.
	Done func(reply *Body, err error)

	id               int64
	size             int // Before compression, as the server counts it.
	sends            int
	sent             bool      // The call has been handed to a link, so the server may have it.
	interruption     error     // The timeout or cancel, while the call waits to learn whether it was withdrawn.
	withdrawal       *Call     // The call that asks for this call's withdrawal, during that wait.
	began            time.Time // When the call began to wait for a link. Zero if there was a link.
	compression      transport.Compression
	timer            *time.Timer
	stopContextWatch func() bool // Cancels the context.AfterFunc that would abandon the call.
}

func (call *Call) end(reply *Body, err error) {
	if call.timer != nil {
		call.timer.Stop()
	}
	if call.stopContextWatch != nil {
		call.stopContextWatch()
	}
	call.Body.Release()
	call.Done(reply, err)
}
