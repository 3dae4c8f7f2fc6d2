package rpc

import (
	"cmp"
	"strings"
	"time"

	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// MaxConnections is how many connections a rank may keep to each other rank.
const MaxConnections = 64

// Config sets up a server. Only Rank and Table are needed. As in Paddle, there is by default no limit on the time to
// connect or to call.
type Config struct {
	Rank int
	// Table has the HOST:PORT of every rank.
	Table []string
	// Threads is how many handlers may run at once: 10 by default, and at least one for each rank.
	Threads int
	// Connections is how many there are to each rank, 1 by default. Calls take them in turn.
	Connections int
	// ConnectionType is "pooled", the default, which keeps that many connections; "single", which keeps one; or
	// "short", which closes each when it has no call.
	ConnectionType string
	transport.Options
}

func (c Config) checked() (Config, error) {
	switch {
	case len(c.Table) == 0:
		return c, errs.Argument("the table is empty")
	case c.Threads < 0:
		return c, errs.Argument("the thread count is negative: %d", c.Threads)
	case c.Connections < 0 || c.Connections > MaxConnections:
		return c, errs.Argument("there are 1 to %d connections to each rank, not %d", MaxConnections, c.Connections)
	}
	c.Threads, c.Connections = max(cmp.Or(c.Threads, 10), len(c.Table)), max(c.Connections, 1)
	switch strings.ToLower(strings.TrimSpace(c.ConnectionType)) {
	case "", "pooled":
	case "single":
		c.Connections = 1
	case "short":
		c.IdleTimeout = time.Nanosecond
	default:
		return c, errs.Argument("the connection type is pooled, single or short, not %q", c.ConnectionType)
	}
	return c, nil
}
