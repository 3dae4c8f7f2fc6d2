// Package brpc is a client and a server for brpc's baidu_std protocol. The other end may be "ours", which means this
// package, or real brpc, as in Paddle. Between our own ends, a call that is sent again on a new connection runs once,
// and calls start in the order in which they were made.
//
// Two extensions of a frame's meta make that work, and real brpc skips both:
//
//   - The greeting comes with the first request on each connection. It identifies the [Client], so that the server
//     finds its [Caller] again and can detect repeated calls.
//   - The welcome is a frame that our server sends when a request asks for it. It tells the client that the server is
//     ours, and so keeps calls in order.
package brpc

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// Forever stands for a time without a limit. It is far from overflowing when added to the present.
const Forever = time.Duration(math.MaxInt64 / 2)

// Settings are options that have been checked, with every default filled in. They do not change afterwards.
type Settings struct {
	transport.Options
	security endpoint.Security
}

// NewSettings checks options and fills in the defaults. A system fills in its own default timeouts first.
func NewSettings(o transport.Options) (*Settings, error) {
	o.MaxBodySize = cmp.Or(o.MaxBodySize, transport.DefaultMaxBodySize)
	o.QueueSize = cmp.Or(o.QueueSize, 4*o.MaxBodySize)
	switch {
	case o.MaxBodySize < 1<<10 || o.MaxBodySize > transport.MaxBodySize:
		return nil, errs.Argument("the body limit is from 1024 to %d bytes, not %d", transport.MaxBodySize, o.MaxBodySize)
	case o.QueueSize < o.MaxBodySize || o.QueueSize > 1<<50:
		return nil, errs.Argument("the queue size is from the body limit, %d bytes, to 1 PiB, not %d", o.MaxBodySize, o.QueueSize)
	case o.Compression < transport.Uncompressed || o.Compression > transport.Zlib:
		return nil, errs.Argument("compression %d is not none, snappy, gzip or zlib", o.Compression)
	}
	o.ConnectTimeout, o.CallTimeout, o.IdleTimeout = limit(o.ConnectTimeout), limit(o.CallTimeout), limit(cmp.Or(o.IdleTimeout, time.Hour))
	o.MaxRetry, o.Logger = max(cmp.Or(o.MaxRetry, 10), 0), cmp.Or(o.Logger, zap.NewNop())
	security, err := endpoint.NewSecurity(o.TLS, o.Insecure, o.Logger)
	return &Settings{o, security}, err
}

func limit(d time.Duration) time.Duration {
	if d <= 0 {
		return Forever
	}
	return min(d, Forever)
}

// With returns a copy in which each argument that is not zero replaces its option.
func (s Settings) With(connectTimeout, callTimeout time.Duration, maxRetry int) *Settings {
	s.ConnectTimeout, s.CallTimeout = limit(cmp.Or(connectTimeout, s.ConnectTimeout)), limit(cmp.Or(callTimeout, s.CallTimeout))
	s.MaxRetry = max(cmp.Or(maxRetry, s.MaxRetry), 0)
	return &s
}

// CheckAddress refuses what could never be dialled with these settings.
func (s *Settings) CheckAddress(address string) error {
	return endpoint.Check(address, s.security.MayExpose)
}

// CheckTable checks the addresses of peers, and returns a trimmed copy. An address may be empty.
func (s *Settings) CheckTable(role string, addresses []string) ([]string, error) {
	if len(addresses) > transport.MaxPeers {
		return nil, errs.Argument("the table has %d %ss, and the limit is %d", len(addresses), role, transport.MaxPeers)
	}
	table, owners := make([]string, len(addresses)), map[string]int{}
	for id, address := range addresses {
		table[id] = strings.TrimSpace(address)
		if table[id] == "" {
			continue
		}
		if err := s.CheckAddress(table[id]); err != nil {
			return nil, fmt.Errorf("%s %d: %w", role, id, err)
		}
		if owner, taken := owners[table[id]]; taken {
			return nil, errs.Argument("%ss %d and %d have the same address, %s", role, owner, id, table[id])
		}
		owners[table[id]] = id
	}
	return table, nil
}

// CheckSize refuses a size that is past the limit, so that a caller can check before it allocates the body.
func (s *Settings) CheckSize(size int) error {
	if size > s.MaxBodySize {
		return errs.Argument("a body of %d bytes is past the limit of %d", size, s.MaxBodySize)
	}
	return nil
}
