package ps

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/rows"
	"rankcall/engine/ps/internal/table"
)

// MaxKeys is how many keys one call may have. Each server's part of the call must also fit in a body.
const MaxKeys = 1 << 30

func (c *Client) keyedTable(id uint32, keys []uint64, kinds ...table.Kind) (*table.Spec, error) {
	if len(keys) > MaxKeys {
		return nil, errs.Argument("a call has %d keys, and the limit is %d", len(keys), MaxKeys)
	}
	return c.tables.find(id, kinds...)
}

// serverPull is one server's part of a sparse pull.
type serverPull struct {
	keys    []uint64 // Distinct.
	repeats []uint32 // How often each key was asked for.
	copies  []rowCopy
}

// rowCopy says which row of a server's reply is copied to which row of the caller's memory.
type rowCopy struct{ from, to uint32 }

// dedupEntry is an entry of the hash table that finds repeated keys.
type dedupEntry struct {
	key    uint64
	server uint32
	number uint32 // The key's position among that server's keys, from 1. Zero marks an empty entry.
}

var dedupTables = sync.Pool{New: func() any { return new([]dedupEntry) }}

// groupByServer splits keys by their server, and lists a repeated key only once.
func groupByServer(keys []uint64, router table.Router, servers int) []serverPull {
	room := dedupTables.Get().(*[]dedupEntry)
	defer dedupTables.Put(room)
	size := 1 << bits.Len(uint(len(keys)*3/2))
	*room = slices.Grow((*room)[:0], size)[:size]
	entries, all := *room, make([]serverPull, servers)
	clear(entries)
	for i := range all {
		expected := len(keys)/servers + len(keys)/servers/8
		all[i] = serverPull{make([]uint64, 0, expected), make([]uint32, 0, expected), make([]rowCopy, 0, expected)}
	}
	for position, key := range keys {
		at := int(rows.Hash(key)) & (size - 1)
		for entries[at].number != 0 && entries[at].key != key {
			at = (at + 1) & (size - 1)
		}
		entry := &entries[at]
		if entry.number == 0 {
			server := router.Server(key)
			w := &all[server]
			w.keys, w.repeats = append(w.keys, key), append(w.repeats, 0)
			*entry = dedupEntry{key, uint32(server), uint32(len(w.keys))}
		}
		w := &all[entry.server]
		w.repeats[entry.number-1]++
		w.copies = append(w.copies, rowCopy{entry.number - 1, uint32(position)})
	}
	return all
}

// PullSparse fills into with a row of a sparse or a geo table for each key, and fetches a repeated key once. A missing
// row, or a missing embedx, reads as zeros.
func (c *Client) PullSparse(ctx context.Context, id uint32, keys []uint64, into []float32) *Future {
	parts, err := c.sparsePull(id, keys, into)
	if err != nil {
		return failed(err)
	}
	return c.start(ctx, pullSparse, id, parts)
}

func (c *Client) sparsePull(id uint32, keys []uint64, into []float32) ([]call, error) {
	spec, err := c.keyedTable(id, keys, table.SparseKind, table.GeoKind)
	if err != nil {
		return nil, err
	}
	width := spec.PullWidth
	if len(into) != len(keys)*width {
		return nil, errs.Argument("%d keys need %d floats each, and there is room for %d", len(keys), width, len(into))
	}
	var calls []call
	for server, w := range groupByServer(keys, spec.Router(len(c.servers)), len(c.servers)) {
		count := len(w.keys)
		if count == 0 {
			continue
		}
		if err := c.checkKeys(server, count, max(12, 4*width)); err != nil {
			return nil, err
		}
		body, _ := marshalRequest(c.request(pullSparse, id, countParam(count)), 0, 1+12*count)
		const isTraining = 1
		_ = append(append(append(body.Attachment[:0], isTraining), fields.BytesOf(w.keys)...), fields.BytesOf(w.repeats)...)
		calls = append(calls, call{c.servers[server], body, func(_ *pb.PsReply, attachment []byte) error {
			if len(attachment) != 4*count*width {
				return fmt.Errorf("%d bytes came for %d rows of %d floats", len(attachment), count, width)
			}
			pulled := fields.View[float32](attachment)
			for _, p := range w.copies {
				copy(into[int(p.to)*width:], pulled[int(p.from)*width:][:width])
			}
			return nil
		}})
	}
	return calls, nil
}

func (c *Client) checkKeys(server, count, bytesEach int) error {
	if err := c.settings.CheckSize(count*bytesEach + envelopeSize); err != nil {
		return fmt.Errorf("%d keys are too many for one call of server %d: %w", count, server, err)
	}
	return nil
}

// PushSparse is Paddle's push_sparse_raw_gradient. A sparse table's rows are slot, show, click, the gradient of the weight
// and that of embedx; a geo table's are added to its own. A repeated key is applied in turn.
func (c *Client) PushSparse(ctx context.Context, id uint32, keys []uint64, values []float32) *Future {
	return c.writeRows(ctx, pushSparse, id, keys, values, anyServer, table.SparseKind, table.GeoKind)
}

// PushSparsePartial is PushSparse for keys that all belong to one server.
func (c *Client) PushSparsePartial(ctx context.Context, id uint32, server int, keys []uint64, values []float32) *Future {
	if err := c.checkServer(server); err != nil {
		return failed(err)
	}
	return c.writeRows(ctx, pushSparse, id, keys, values, server, table.SparseKind, table.GeoKind)
}

// PushSparseParam overwrites rows of a geo table.
func (c *Client) PushSparseParam(ctx context.Context, id uint32, keys []uint64, values []float32) *Future {
	return c.writeRows(ctx, pushSparseRows, id, keys, values, anyServer, table.GeoKind)
}

const anyServer = -1

func (c *Client) checkServer(server int) error {
	if server < 0 || server >= len(c.servers) {
		return errs.Argument("there is no server %d among %d", server, len(c.servers))
	}
	return nil
}

// ServersOf gives the server that has each key.
func (c *Client) ServersOf(id uint32, keys []uint64) ([]int, error) {
	spec, err := c.tables.find(id, table.SparseKind, table.GeoKind)
	if err != nil {
		return nil, err
	}
	router, servers := spec.Router(len(c.servers)), make([]int, len(keys))
	for i, key := range keys {
		servers[i] = router.Server(key)
	}
	return servers, nil
}

func (c *Client) writeRows(ctx context.Context, cmd command, id uint32, keys []uint64, values []float32, only int, kinds ...table.Kind) *Future {
	spec, err := c.keyedTable(id, keys, kinds...)
	if err != nil {
		return failed(err)
	}
	if err := spec.CheckPush(keys, values); err != nil {
		return failed(errs.Argument("%v", err))
	}
	router, width := spec.Router(len(c.servers)), spec.PushWidth
	owners, counts := make([]uint16, len(keys)), make([]int, len(c.servers))
	for i, key := range keys {
		server := router.Server(key)
		if only != anyServer && server != only {
			return failed(errs.Argument("key %d belongs to server %d, not to server %d", key, server, only))
		}
		owners[i] = uint16(server)
		counts[server]++
	}
	var calls []call
	shares := make([]Rows, len(c.servers))
	for server, count := range counts {
		if count == 0 {
			continue
		}
		if err := c.checkKeys(server, count, 8+4*width); err != nil {
			return failed(err)
		}
		body, data := marshalRequest(c.request(cmd, id, countParam(count)), count*(8+4*width), 0)
		shares[server].Keys, shares[server].Values = splitRows(data, count)
		calls, counts[server] = append(calls, call{to: c.servers[server], body: body}), 0
	}
	for i, server := range owners {
		share, at := &shares[server], counts[server]
		share.Keys[at], counts[server] = keys[i], at+1
		copy(share.Values[at*width:], values[i*width:(i+1)*width])
	}
	return c.start(ctx, cmd, id, calls)
}

// Rows are keys, and a row of values for each.
type Rows struct {
	Keys   []uint64
	Values []float32
}
