package control

import "time"

const (
	// leaseBeats is how many heartbeat intervals a lease lasts. The controller answers every beat while it waits for
	// the rank, and gives the rank up after five intervals or more.
	leaseBeats = 3
	// minEchoAge is how old an echo may always be, so that handlers begin where a round trip takes several intervals.
	minEchoAge = time.Second
)

// lease is a worker's evidence that its controller has lately been waiting, and that a withdrawal could have come.
//
// Bytes that have just arrived may have been held up for any time. So the worker stamps its frames with its own
// clock, and the controller echoes the last stamp that it has read. A frame is no older than the stamp it echoes.
type lease struct {
	heardAt time.Duration // When bytes last came from the controller.
	stamp   uint32        // The stamp for the frames that the worker sends now.
	echo    uint32        // The stamp in the controller's last frame.
}

func newLease(now time.Duration) lease {
	return lease{heardAt: now, stamp: stampOf(now), echo: stampOf(now)}
}

// stampOf is a time in milliseconds. It wraps after 49 days, so only the difference of two stamps has a meaning.
func stampOf(now time.Duration) uint32 { return uint32(now.Milliseconds()) }

// holds reports whether a handler may begin.
func (l lease) holds(now, interval time.Duration) bool {
	term, echoAge := leaseBeats*interval, time.Duration(int32(stampOf(now)-l.echo))*time.Millisecond
	return now-l.heardAt <= term && echoAge <= max(term, minEchoAge)
}
