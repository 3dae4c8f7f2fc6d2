package control

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// Defaults of a [ControllerConfig].
const (
	DefaultTimeout          = 180 * time.Second
	DefaultGrace            = 250 * time.Millisecond
	DefaultHeartbeatTimeout = 5 * time.Second
)

const (
	minHeartbeatTimeout = 100 * time.Millisecond
	// MindIO's own. Its processors keep their interval, whatever they are told.
	mindIOHeartbeatInterval = 2 * time.Second
	mindIOHeartbeatTimeout  = 8 * time.Second
)

// ControllerConfig sets up a controller. Only Listen and WorldSize are needed.
type ControllerConfig struct {
	// Listen is HOST:PORT. Port 0 takes a free one.
	Listen    string
	WorldSize int
	// Job, unless empty, refuses our workers that state another or none. MindIO processors cannot state one.
	Job string

	TLS *mtls.Config
	// Insecure allows an address other than loopback without TLS.
	Insecure bool
	// StatusListen, unless empty, is where to serve /status and /metrics over plain HTTP.
	StatusListen string

	// Policy is that of calls that name none. Zero means [action.Isolate].
	Policy action.Policy
	// Timeout is that of calls that give none.
	Timeout time.Duration
	// Grace is how long a rank whose link broke has to come back before it is lost.
	Grace time.Duration
	// HeartbeatTimeout is how long a worker may be silent before it is lost; at least 100 ms. Workers are told
	// to beat five times as often. MindIO processors have at least 8 s.
	HeartbeatTimeout time.Duration
	// ProgressLimit, unless zero, is how long the ranks furthest behind may stand still before an EventStalled.
	ProgressLimit time.Duration

	Logger *zap.Logger
}

func (c ControllerConfig) checked() (ControllerConfig, error) {
	if err := cmp.Or(action.CheckWorld(c.WorldSize), checkName("job id", c.Job)); err != nil {
		return c, err
	}
	c.Policy = cmp.Or(c.Policy, action.Isolate)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.Grace = cmp.Or(c.Grace, DefaultGrace)
	c.HeartbeatTimeout = cmp.Or(c.HeartbeatTimeout, DefaultHeartbeatTimeout)
	_, policyErr := action.Config{Policy: c.Policy}.Checked()
	return c, cmp.Or(policyErr,
		checkDuration("timeout", c.Timeout, 0),
		checkDuration("grace", c.Grace, 0),
		checkDuration("heartbeat timeout", c.HeartbeatTimeout, minHeartbeatTimeout),
		checkDuration("progress limit", c.ProgressLimit, 0))
}

func checkDuration(what string, d, least time.Duration) error {
	if d < least || d > action.MaxLimit {
		return errs.Argument("the %s must be from %v to 30 days, not %v", what, least, d)
	}
	return nil
}

// heartbeatInterval also keeps progress fresh enough that a moving rank never looks stalled.
func (c *ControllerConfig) heartbeatInterval() time.Duration {
	interval := min(c.HeartbeatTimeout, DefaultHeartbeatTimeout, cmp.Or(c.ProgressLimit, action.MaxLimit)) / 5
	return max(interval, minHeartbeatTimeout/5)
}

// longestGap is what a stall of the controller may cost a rank: a small part of the shortest time that it has.
func (c *ControllerConfig) longestGap() time.Duration {
	return min(max(min(c.Grace, c.HeartbeatTimeout)/4, 3*tick/2), 5*tick)
}

// silenceLimit is how long a present member may go unheard.
func (c *ControllerConfig) silenceLimit(m *member) time.Duration {
	switch {
	case m.presence == Reconnecting:
		return c.Grace
	case m.who == nil:
		return max(c.HeartbeatTimeout, mindIOHeartbeatTimeout)
	default:
		return c.HeartbeatTimeout
	}
}
