package ps

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
)

// ProfileEntry is what one server spent on one command for one table.
type ProfileEntry struct {
	Server  int    `json:"server"`
	Command string `json:"command"`
	Table   uint32 `json:"table"`
	Calls   int64  `json:"calls"`
	// Bytes are those of the requests.
	Bytes int64 `json:"bytes"`
	// Seconds leave out the network, and the wait in a barrier.
	Seconds float64 `json:"seconds"`
}

// StartProfiler has the servers count their work afresh.
func (c *Client) StartProfiler(ctx context.Context) *Future {
	return c.sendToAll(ctx, startProfiler, AllTables, nil)
}

// StopProfiler gives what our servers have counted. Paddle's write a file of their own.
func (c *Client) StopProfiler(ctx context.Context) *Result[[]ProfileEntry] {
	each := make([][]ProfileEntry, len(c.servers))
	return resultOf(c.sendToAll(ctx, stopProfiler, AllTables, func(server int, reply *pb.PsReply, _ []byte) error {
		if len(reply.Data) == 0 {
			return nil
		}
		return json.Unmarshal(reply.Data, &each[server])
	}), func() []ProfileEntry { return slices.Concat(each...) })
}

// profiler counts a server's work between StartProfiler and StopProfiler.
type profiler struct {
	mu      sync.Mutex
	entries map[ProfileEntry]ProfileEntry // By command and table. Nil unless it is running.
}

func (p *profiler) count(command string, table uint32, bytes int, spent time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries != nil {
		key := ProfileEntry{Command: command, Table: table}
		entry := cmp.Or(p.entries[key], key)
		entry.Calls, entry.Bytes, entry.Seconds = entry.Calls+1, entry.Bytes+int64(bytes), entry.Seconds+spent.Seconds()
		p.entries[key] = entry
	}
}

func (p *profiler) swap(fresh map[ProfileEntry]ProfileEntry) (old map[ProfileEntry]ProfileEntry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old, p.entries = p.entries, fresh
	return old
}

func (s *Server) startProfiler(request) (*brpc.Body, error) {
	s.profiler.swap(map[ProfileEntry]ProfileEntry{})
	return done(nil)
}

func (s *Server) stopProfiler(request) (*brpc.Body, error) {
	counted := s.profiler.swap(nil)
	if counted == nil {
		return nil, errors.New("the profiler has not been started")
	}
	entries := slices.SortedFunc(maps.Values(counted), func(a, b ProfileEntry) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Command, b.Command))
	})
	for i := range entries {
		entries[i].Server = s.share.Server
	}
	s.settings.Logger.Info("profile", zap.Any("entries", entries)) // Paddle's client drops the reply.
	data, err := json.Marshal(entries)
	return marshalReply(&pb.PsReply{Data: data}, 0), err
}
