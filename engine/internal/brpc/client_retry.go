package brpc

import (
	"errors"
	"maps"
	"slices"
)

// Only our own server recognizes a call that is sent again. So before a call that must not run twice is sent again to a
// server that has never sent a welcome, the client probes for a welcome. If another answer comes, the call fails.

// probeID is the id of a probe. The ids of calls start above it.
const probeID = 0

var errNotRetried = errors.New("its connection broke, and the call, which may have run, was not sent again because this server would run it twice")

// needsOurServer reports whether sending the call again could do harm at a server that is not ours.
func (call *Call) needsOurServer() bool {
	return call.sent && (!call.Repeatable || call.RepeatableOnlyAtOurs)
}

// probeIfNeeded holds back the calls of a new link behind a probe, if one of them needs that. The probe withdraws no
// call at our server, and names an unknown method at any other. The caller holds c.mu.
func (c *Client) probeIfNeeded() {
	if !c.ours && slices.ContainsFunc(slices.Collect(maps.Values(c.calls)), (*Call).needsOurServer) {
		c.send(&Call{Method: withdrawMethod, id: probeID, Repeatable: true, Ordered: true})
	}
}

// probing reports whether a probe awaits its answer. The caller holds c.mu.
func (c *Client) probing() bool { return c.blocker != nil && c.blocker.id == probeID }

// endProbeWithoutWelcome takes the calls that cannot be sent again, and sends the rest. The caller holds c.mu, and must
// end the calls after releasing it.
func (c *Client) endProbeWithoutWelcome() []*Call {
	taken := c.takeIf((*Call).needsOurServer)
	c.blocker = nil
	c.sendUnsent()
	return taken
}
