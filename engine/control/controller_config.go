package control

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/liveness"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// Defaults of a [ControllerConfig].
const (
	DefaultTimeout          = 180 * time.Second
	DefaultGrace            = 250 * time.Millisecond
	DefaultHeartbeatTimeout = 5 * time.Second
	DefaultMaxReplyBytes    = 1 << 30
)

const (
	minHeartbeatTimeout  = 100 * time.Millisecond
	minHeartbeatInterval = minHeartbeatTimeout / 5
	// minSilenceTimeout keeps a short heartbeat timeout from sending workers to a standby at the controller's first pause.
	minSilenceTimeout = time.Second
	// These two are MindIO's own values. Its processors keep their interval, whatever they are told.
	mindIOHeartbeatInterval = 2 * time.Second
	mindIOHeartbeatTimeout  = 8 * time.Second
)

// ControllerConfig sets up a controller. Only Listen and WorldSize are needed.
type ControllerConfig struct {
	// Listen is HOST:PORT. Port 0 takes a free port.
	Listen    string
	WorldSize int
	// Job, unless empty, is the job id that our workers must state. MindIO processors cannot state one, and are let in.
	Job string

	TLS *mtls.Config
	// Insecure allows an address other than loopback without TLS.
	Insecure bool
	// StatusListen, unless empty, is where to serve the page, /status and /metrics over plain HTTP.
	StatusListen string

	// Policy is for calls that name no policy. Zero means [action.Isolate].
	Policy action.Policy
	// Timeout is for calls that give no timeout.
	Timeout time.Duration
	// Grace is how long a rank whose link broke has to come back before it is lost.
	Grace time.Duration
	// HeartbeatTimeout is how long a worker may be silent before it is lost; at least 100 ms. Workers are told
	// to beat five times as often. MindIO processors have at least 8 s.
	HeartbeatTimeout time.Duration
	// ProgressLimit, unless zero, is how long the ranks furthest behind may stand still before an EventStalled.
	// A phase's own limit, from [Worker.SetProgressWithLimit], takes its place, and counts even if this is zero.
	ProgressLimit time.Duration
	// OverdueAfter, unless zero, turns on EventOverdue, and is the least time that the ranks furthest behind must
	// stand still for it. They must also have exceeded ten times their usual wait, and twice their longest.
	OverdueAfter time.Duration
	// MaxReplyBytes limits the data and error texts of all replies to one action. A reply that does not fit is
	// discarded, and fails its rank.
	MaxReplyBytes int64

	Logger *zap.Logger
}

// checked returns the config with its defaults filled in, or the first rule that it breaks.
func (c ControllerConfig) checked() (ControllerConfig, error) {
	if err := cmp.Or(action.CheckWorld(c.WorldSize), wire.CheckName("job id", c.Job)); err != nil {
		return c, err
	}
	c.Policy = cmp.Or(c.Policy, action.Isolate)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.Grace = cmp.Or(c.Grace, DefaultGrace)
	c.HeartbeatTimeout = cmp.Or(c.HeartbeatTimeout, DefaultHeartbeatTimeout)
	c.MaxReplyBytes = cmp.Or(c.MaxReplyBytes, DefaultMaxReplyBytes)
	if c.MaxReplyBytes < 0 {
		return c, errs.Argument("the limit on the bytes of replies is negative: %d", c.MaxReplyBytes)
	}
	_, policyErr := action.Config{Policy: c.Policy}.Checked()
	return c, cmp.Or(policyErr,
		checkDuration("timeout", c.Timeout, 0),
		checkDuration("grace", c.Grace, 0),
		checkDuration("heartbeat timeout", c.HeartbeatTimeout, minHeartbeatTimeout),
		checkDuration("progress limit", c.ProgressLimit, 0),
		checkDuration("time until a step is overdue", c.OverdueAfter, 0))
}

func checkDuration(what string, d, least time.Duration) error {
	if d < least || d > action.MaxLimit {
		return errs.Argument("the %s must be from %v to 30 days, not %v", what, least, d)
	}
	return nil
}

// heartbeatInterval is how often our workers are told to beat. Beats carry the progress, so the interval also
// follows the progress limit: a rank that moves must never look stalled.
func (c *ControllerConfig) heartbeatInterval() time.Duration {
	interval := min(c.HeartbeatTimeout, DefaultHeartbeatTimeout, cmp.Or(c.ProgressLimit, action.MaxLimit)) / 5
	return max(interval, minHeartbeatInterval)
}

// heartbeatTimeoutOf is how long a connected member may be silent before it is lost.
func (c *ControllerConfig) heartbeatTimeoutOf(m *member) time.Duration {
	if m.isWorker() {
		return c.HeartbeatTimeout
	}
	return max(c.HeartbeatTimeout, mindIOHeartbeatTimeout)
}

// workerSilenceTimeout is how long the controller may be silent before a worker with standbys leaves it.
func (c *ControllerConfig) workerSilenceTimeout() time.Duration {
	return max(c.HeartbeatTimeout, minSilenceTimeout)
}

// maxClockGap is the most that one pause of the controller may cost a rank. It is a quarter of the rank's shortest
// timeout, kept between 30 and 100 ms.
func (c *ControllerConfig) maxClockGap() time.Duration {
	return min(max(min(c.Grace, c.HeartbeatTimeout)/4, 3*liveness.Tick/2), 5*liveness.Tick)
}

// Majority is the fewest ranks that are more than half of the world. Where workers list several controllers, a call
// needs as many connected, unless it sets [Call.MinRanks].
func (c ControllerConfig) Majority() int { return failover.Majority(c.WorldSize) }
