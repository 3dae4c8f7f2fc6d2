package ps

import (
	"context"
	"slices"
	"sync"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// geoPulls knows whether the replies to earlier geo pulls have arrived. A server sends each change only once, so it
// must be told of a reply that has not.
type geoPulls struct {
	// starting is held while a pull is made, so that "earlier" means the same here and at the server.
	starting sync.Mutex

	mu     sync.Mutex
	states map[geoSource]*geoState
}

type geoSource struct {
	table  uint32
	server int
}

type geoState struct {
	unanswered int
	// failures counts the pulls that have failed, and repeated those whose rows a later pull has brought again.
	failures, repeated uint64
}

// PullGeoParam returns one server's rows of a geo table that have been pushed to since this trainer last got them. Our
// servers keep for the next call the rows that do not fit in a body, and those of a call that fails.
func (c *Client) PullGeoParam(ctx context.Context, id uint32, server int) *Result[Rows] {
	var pulled Rows
	value := func() Rows { return pulled }
	spec, err := c.tables.find(id, table.GeoKind)
	if err == nil {
		err = c.checkServer(server)
	}
	if err == nil && int(c.id) >= spec.Trainers { // The request would crash one of Paddle's servers.
		err = errs.Argument("client %d is not one of the table's %d trainers", c.id, spec.Trainers)
	}
	if err != nil {
		return resultOf(failed(err), value)
	}
	request := c.request(pullGeoParam, id)
	take := func(_ int, _ *pb.PsReply, attachment []byte) error {
		r := fields.Reader{Rest: attachment}
		count := r.Uint32()
		if r.Err != nil {
			return r.Err
		}
		keys, values, err := parseRows(r.Rest, int(count), spec.PullWidth)
		pulled = Rows{slices.Clone(keys), slices.Clone(values)}
		return err
	}
	c.geoPulls.starting.Lock()
	defer c.geoPulls.starting.Unlock()
	ended := c.geoPulls.begin(geoSource{id, server}, request)
	parts := partsFor(c.servers[server:server+1], request, take)
	f := c.submit(&queuedCall{ctx: ctx, cmd: pullGeoParam, table: id, parts: parts, observe: ended})
	if f.Refused() != nil {
		ended(f.Refused())
	}
	return resultOf(f, value)
}

// begin tells a request about the pulls before it, and returns the function that must be told its result.
func (g *geoPulls) begin(source geoSource, request *pb.PsRequest) (ended func(error)) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.states[source] == nil {
		g.states[source] = new(geoState)
	}
	state := g.states[source]
	failures := state.failures
	request.EarlierFailed, request.EarlierUnanswered = new(failures > state.repeated), new(state.unanswered > 0)
	state.unanswered++
	return func(err error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		state.unanswered--
		if err != nil {
			state.failures++
		} else {
			state.repeated = max(state.repeated, failures)
		}
	}
}
