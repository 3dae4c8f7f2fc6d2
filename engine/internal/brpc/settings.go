// Package brpc is a client and a server for brpc's baidu_std. Between our own ends, a call that is sent again on a new
// connection runs once, and calls start in the order in which they were made.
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

// Settings are checked options, with no default left open.
type Settings struct {
	transport.Options
	security endpoint.Security
}

// NewSettings checks options. A system fills in its own default timeouts first.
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

// With changes those options that are not given as zero.
func (s Settings) With(connectTimeout, callTimeout time.Duration, maxRetry int) *Settings {
	s.ConnectTimeout, s.CallTimeout = limit(cmp.Or(connectTimeout, s.ConnectTimeout)), limit(cmp.Or(callTimeout, s.CallTimeout))
	s.MaxRetry = max(cmp.Or(maxRetry, s.MaxRetry), 0)
	return &s
}

// CheckAddress refuses what could never be dialled with these settings.
func (s *Settings) CheckAddress(address string) error {
	return endpoint.Check(address, s.security.MayExpose)
}

// CheckTable gives a trimmed copy of the addresses of peers, of which some may be empty.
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

// CheckSize refuses a body that is past the limit, before anyone makes it.
func (s *Settings) CheckSize(size int) error {
	if size > s.MaxBodySize {
		return errs.Argument("a body of %d bytes is past the limit of %d", size, s.MaxBodySize)
	}
	return nil
}
