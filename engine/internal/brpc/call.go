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
	// Repeatable spares the server keeping the reply, where running the call twice does no harm.
	Repeatable bool
	// Ordered keeps later calls from overtaking this one at a server that is not ours: they wait for its end.
	Ordered bool
	// Urgent is for a small call that a full queue must not refuse.
	Urgent bool
	// Timeout, unless zero, takes the place of the settings' CallTimeout.
	Timeout time.Duration
	// Done gets the reply, which is then its own, or an error. It is called once, and must not wait.
	Done func(reply *Body, err error)

	id               int64
	size             int // Before compression, as the server counts it.
	sends            int
	began            time.Time // Unless there was a link.
	compression      transport.Compression
	timer            *time.Timer
	stopContextWatch func() bool // From the context.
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
