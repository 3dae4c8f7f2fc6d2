package ps

// This file has the client's side of package membership. Before a call goes to a server over a new connection, the
// client checks that it is the right server, and that it has not restarted.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/membership"
	"rankcall/engine/transport"
)

// member is what a client knows of one server.
type member struct {
	latest *membership.Report // Nil before the first, and for one of Paddle's servers.
	// trusted is the last report that continued those before it. It is latest, unless the server has restarted and
	// serves another model now.
	trusted *membership.Report
	// reportedOn and checkedOn are the connections over which the latest report came, and over which one was last found
	// to be in order. They are zero for none.
	reportedOn, checkedOn uint64

	// failure is why the server gave no report. It also fails the calls that were waiting then, up to failedThrough,
	// which would otherwise each wait as long again.
	failure       error
	failedThrough uint64
}

func (m *member) incarnation() uint64 {
	if m.latest == nil {
		return 0
	}
	return m.latest.Incarnation
}

func (m *member) noteWrite(id uint32) {
	if m.trusted != nil {
		m.trusted.NoteWrite(id)
	}
}

var errOtherModel = errors.New("it has restarted, and has a new model in place of the one that this client knew; load a save, or make a new client")

// unchecked returns the servers that must report before a call. One that replaces the model or asks about it needs
// fresh reports from all.
func (c *Client) unchecked(next *queuedCall) (servers []*brpc.Client) {
	if next.cmd == describe || next.cmd.replacesModel() {
		return c.servers
	}
	for _, server := range c.targets(next) {
		if on := c.members[server.ID].checkedOn; on == 0 || on != server.Connection() {
			servers = append(servers, server)
		}
	}
	return servers
}

// checkServers returns nil if a call may be sent. It is for the call whose turn it is.
func (c *Client) checkServers(next *queuedCall) error {
	servers := c.unchecked(next)
	if len(servers) == 0 {
		return nil
	}
	err := c.askForReports(next, servers)
	if next.cmd == stopServer && next.ctx.Err() == nil && !errors.Is(err, transport.ErrRefused) {
		return c.compareReports() // A server that cannot be reached is no reason to leave the others running.
	}
	if err == nil && slices.ContainsFunc(servers, c.needsVerdict) {
		if len(servers) < len(c.servers) {
			servers, err = c.servers, c.askForReports(next, c.servers)
		}
		if err == nil {
			err = c.decideUnderLock(next)
		}
	}
	if err != nil {
		return err
	}
	return c.finishCheck(next, servers)
}

// optionsForCheck gives a check the time limit of the call that waits for it.
func optionsForCheck(cmd command, next *queuedCall) brpc.Call {
	options := optionsFor(cmd)
	options.Timeout = optionsFor(next.cmd).Timeout
	return options
}

func (c *Client) askForReports(next *queuedCall, servers []*brpc.Client) error {
	failures := make([]error, len(servers))
	for i, server := range servers {
		if m := &c.members[server.ID]; next.number <= m.failedThrough {
			failures[i] = m.failure
		}
	}
	if err := peerErrors(slices.Clone(failures)); err != nil && next.cmd != stopServer {
		return err
	}
	answers := make([]*Future, len(servers))
	for i, part := range partsFor(servers, c.request(describe, AllTables), c.takeReport) {
		answers[i] = newFuture()
		gather(next.ctx, optionsForCheck(describe, next), []call{part}, func(err error) {
			if isPaddle(err) {
				c.members[part.to.ID], err = member{reportedOn: part.to.Connection()}, nil
			}
			answers[i].end(err)
		})
	}
	for i, server := range servers {
		m := &c.members[server.ID]
		if failed, found := errors.AsType[transport.PeerErrors](answers[i].Wait()); !found {
			failures[i] = c.checkIdentity(server, m.latest)
		} else if failures[i] = failed[0]; next.ctx.Err() == nil {
			m.failure, m.failedThrough = failed[0], c.queue.lastNumber()
		}
	}
	return peerErrors(failures)
}

// takeReport is the handler of a reply that has a report.
func (c *Client) takeReport(server int, reply *pb.PsReply, _ []byte) error {
	report := new(membership.Report)
	if err := unpackJSON(reply.Data, report); err != nil {
		return fmt.Errorf("its report: %w", err)
	}
	m := &c.members[server]
	m.latest, m.reportedOn = report, c.servers[server].Connection()
	if report.Job != "" && report.Index == server && report.Continues(c.memoryOf(server)) {
		m.trusted = report
	}
	return nil
}

// memoryOf returns what the client knew of a server before any restart, or nil.
func (c *Client) memoryOf(server int) *membership.Report {
	if c.ofServer {
		return nil
	}
	return c.members[server].trusted
}

// checkIdentity refuses a server that is not what the client's configuration says. The server may have more tables.
func (c *Client) checkIdentity(server *brpc.Client, report *membership.Report) error {
	if report == nil {
		return nil
	}
	if report.Index != server.ID || report.Servers != len(c.servers) {
		return server.Error(transport.ErrRefused, fmt.Errorf("it is server %d of %d, and this client has it as server %d of %d",
			report.Index, report.Servers, server.ID, len(c.servers)))
	}
	for _, id := range slices.Sorted(maps.Keys(c.tables.specs)) {
		switch own, theirs := c.tables.specs[id].Describe(), report.Settings[id]; theirs {
		case own:
		case "":
			return server.Error(transport.ErrRefused, fmt.Errorf("it has no table %d", id))
		default:
			return server.Error(transport.ErrRefused, fmt.Errorf("its table %d is %v, and this client's is %s", id, brpc.PeerText(theirs), own))
		}
	}
	return nil
}

func (c *Client) needsVerdict(server *brpc.Client) bool {
	report := c.members[server.ID].latest
	return report != nil && report.NeedsVerdict(c.memoryOf(server.ID))
}

// decideUnderLock collects the reports and sends the verdicts while it has the servers' locks. Otherwise two clients
// could found two jobs, or a server could be accepted because it equals a model that a load is about to replace.
func (c *Client) decideUnderLock(next *queuedCall) error {
	if err := c.compareReports(); err != nil {
		return err
	}
	ctx := next.ctx
	if optionsFor(next.cmd).Timeout != brpc.Forever {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.settings.CallTimeout)
		defer cancel()
	}
	op := c.newOperation(AllTables, nil)
	defer op.release(ctx)
	if err := op.lock(ctx, introduce); err != nil {
		return err
	}
	if err := c.askForReports(next, c.servers); err != nil {
		return err
	}
	return c.sendVerdicts(next, op)
}

// sendVerdicts needs a fresh report from every server.
func (c *Client) sendVerdicts(next *queuedCall, op *clientOperation) error {
	reports, earlier := make([]*membership.Report, len(c.servers)), make([]*membership.Report, len(c.servers))
	addresses := make([]string, len(c.servers))
	for i, server := range c.servers {
		reports[i], earlier[i], addresses[i] = c.members[i].latest, c.memoryOf(i), server.Address
	}
	verdicts, err := membership.Decide(reports, earlier)
	if err != nil {
		return fmt.Errorf("%w: %w", transport.ErrRefused, err)
	}
	var parts []call
	for i, server := range c.servers {
		if c.needsVerdict(server) {
			request := op.stepRequest(introduce)
			request.Data = packJSON(introduction{verdicts[i], addresses})
			parts = append(parts, partsFor(c.servers[i:i+1], request, c.takeReport)...)
		}
	}
	return c.exchange(next.ctx, optionsForCheck(introduce, next), parts)
}

// compareReports refuses servers that are connected and do not belong together.
func (c *Client) compareReports() error {
	var current []*membership.Report
	for i, server := range c.servers {
		if m := &c.members[i]; m.latest != nil && m.reportedOn == server.Connection() {
			current = append(current, m.latest)
		}
	}
	if err := membership.CheckTogether(current); err != nil {
		for i := range c.members {
			c.members[i].checkedOn = 0
		}
		return fmt.Errorf("%w: %w", transport.ErrRefused, err)
	}
	return nil
}

// finishCheck marks the servers that have just reported as checked.
func (c *Client) finishCheck(next *queuedCall, servers []*brpc.Client) error {
	if err := c.compareReports(); err != nil {
		return err
	}
	var failures []error
	for _, server := range servers {
		if m := &c.members[server.ID]; m.trusted == m.latest {
			m.checkedOn = m.reportedOn
		} else if !next.cmd.replacesModel() {
			failures = append(failures, server.Error(transport.ErrRefused, errOtherModel))
		}
	}
	return peerErrors(failures)
}

// serversByKind sorts the servers into ours and Paddle's. All must have been checked.
func (c *Client) serversByKind() (ours, paddles []*brpc.Client) {
	for i, server := range c.servers {
		if c.members[i].latest != nil {
			ours = append(ours, server)
		} else {
			paddles = append(paddles, server)
		}
	}
	return ours, paddles
}

// IsInitial reports whether a table is as it was at the start or after a clear, with nothing pushed or loaded, on all
// of our servers. So a trainer can tell whether its own initial values would overwrite a model.
func (c *Client) IsInitial(ctx context.Context, id uint32) *Result[bool] {
	isInitial := true
	value := func() bool { return isInitial }
	if _, err := c.tables.find(id); err != nil {
		return resultOf(failed(err), value)
	}
	return resultOf(c.alone(ctx, describe, func(context.Context) error {
		ours, _ := c.serversByKind()
		for _, server := range ours {
			if t, found := c.members[server.ID].latest.Tables[id]; found {
				isInitial = isInitial && t.State == membership.Held && t.Origin == membership.Initial
			}
		}
		return nil
	}), value)
}
