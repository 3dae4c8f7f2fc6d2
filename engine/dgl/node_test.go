package dgl

import (
	"context"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
)

// connectJob gives every server a connection to and from every client. The clients connect in reverse order, so that
// their places in a server's receiver are not their ids.
func connectJob(t *testing.T, serverCount, clientCount int) (servers, clients []*Node) {
	listenAll := func(count, peers int) (receivers []*Receiver, addresses []string) {
		for range count {
			r := listen(t, Config{Memory: counted(t)}, peers)
			receivers, addresses = append(receivers, r), append(addresses, r.Address())
		}
		return receivers, addresses
	}
	join := func(receivers []*Receiver, peers []string, peerRole string) []*Node {
		nodes := make([]*Node, len(receivers))
		for id := len(nodes) - 1; id >= 0; id-- {
			node, err := NewNode(connect(t, Config{}, peers...), receivers[id], peerRole)
			require.NoError(t, err)
			t.Cleanup(func() { _ = node.Close() })
			nodes[id] = node
		}
		return nodes
	}
	serverReceivers, serverAddresses := listenAll(serverCount, clientCount)
	clientReceivers, clientAddresses := listenAll(clientCount, serverCount)
	servers, clients = join(serverReceivers, clientAddresses, "client"), join(clientReceivers, serverAddresses, "server")
	for _, r := range append(serverReceivers, clientReceivers...) {
		until(t, &r.mu, func() bool { return len(r.free) == 0 })
	}
	return servers, clients
}

func (n *Node) die() {
	_ = n.Close()
	_ = n.sender.Close()
	_ = n.receiver.Close()
}

func TestEveryNodeNamesTheProcessThatDiedFirst(t *testing.T) {
	for victim, want := range map[int]string{1: "server 1 has died (at 127.0.0.1:", 2: "client 0 has died", 4: "client 2 has died"} {
		servers, clients := connectJob(t, 2, 3)
		nodes := append(servers, clients...)
		nodes[victim].die()
		for i, n := range nodes {
			if i != victim {
				testnet.Take(t, n.Done())
				assert.ErrorIs(t, n.Err(), action.ErrPeer)
				assert.ErrorContains(t, n.Err(), want)
				_, _, err := n.receiver.RecvMessage(testnet.Context(t))
				assert.Error(t, err)
			}
		}
	}
}

func TestANodesOwnCauseReachesItsWholeJob(t *testing.T) {
	servers, clients := connectJob(t, 1, 2)
	clients[0].Fail("client 0 raised ValueError")
	for _, n := range append(servers, clients...) {
		testnet.Take(t, n.Done())
		assert.EqualError(t, n.Err(), "client 0 raised ValueError")
	}
}

func TestAClientThatIsSendingGetsTheCauseToo(t *testing.T) {
	push := make([]byte, 8<<20)
	for range 20 {
		servers, clients := connectJob(t, 1, 1)
		sent := testnet.Go(func() (err error) {
			for i := 0; i < 8 && err == nil; i++ {
				err = clients[0].sender.Send(t.Context(), push, 0)
			}
			return nil
		})
		r := servers[0].receiver
		until(t, &r.mu, func() bool { return r.inboxes[0].bytes > 0 })
		servers[0].Fail("client 3 has died")
		testnet.Take(t, clients[0].Done())
		require.EqualError(t, clients[0].Err(), "client 3 has died")
		require.NoError(t, testnet.Take(t, sent))
	}
}

func TestAJobThatEndsInOrderDoesNotFail(t *testing.T) {
	servers, clients := connectJob(t, 2, 2)
	nodes := append(servers, clients...)
	testnet.All(t, len(nodes), func(i int) error {
		require.NoError(t, nodes[i].sender.Finalize(testnet.Context(t)))
		return nodes[i].receiver.Finalize(testnet.Context(t))
	})
	for _, n := range nodes {
		assert.Empty(t, n.sender.failures)
		assert.NoError(t, n.Err())
	}
}

func TestAClientThatDiesBeforeItHasAnIDIsNamedByItsAddress(t *testing.T) {
	r := listen(t, Config{}, 2)
	server, err := NewNode(newSender(t, Config{}), r, "client")
	require.NoError(t, err)
	defer server.Close()
	client := dialBare(t, r)
	write(t, client, framed([]byte("a registration")))
	require.NoError(t, client.Close())
	testnet.Take(t, server.Done())
	assert.ErrorContains(t, server.Err(), "the client that sent from "+client.LocalAddr().String())
}

func TestAClientThatDiesBeforeItsFirstFrameFailsTheNodeWhenItsSlotExpires(t *testing.T) {
	r := listen(t, Config{SlotTimeout: time.Millisecond}, 1)
	server, err := NewNode(newSender(t, Config{}), r, "client")
	require.NoError(t, err)
	defer server.Close()
	require.NoError(t, dialBare(t, r).Close())
	testnet.Take(t, server.Done())
	assert.ErrorContains(t, server.Err(), "no sender took its slot")
}

func TestARefusedNodeLeavesItsSenderFree(t *testing.T) {
	servers, _ := connectJob(t, 1, 1)
	sender := newSender(t, Config{})
	_, err := NewNode(sender, servers[0].receiver, "client")
	require.ErrorIs(t, err, action.ErrState)
	node, err := NewNode(sender, listen(t, Config{}, 1), "client")
	require.NoError(t, err)
	assert.NoError(t, node.Close())
}

// tableOf is a machine's part of a table. The id 100*m + r is its row r, and that row is the id three times.
func tableOf(machine int) Tensor {
	table := Tensor{Code: Int, Bits: 16, Shape: []int64{100, 3}}
	for i := range 300 {
		table.Data = le.AppendUint16(table.Data, uint16(100*machine+i/3))
	}
	return table
}

func answerPull(ctx context.Context, server *Node, machine int, change func(*Message)) error {
	request, _, err := server.receiver.RecvMessage(ctx)
	if err != nil {
		return err
	}
	defer server.receiver.release(request)
	ids := request.Tensors[0].Data
	rows := make([]int64, len(ids)/8)
	for i, id := range unsafe.Slice((*int64)(unsafe.Pointer(&ids[0])), len(rows)) {
		rows[i] = id - 100*int64(machine)
	}
	response := *request
	response.Tensors = []Tensor{tableOf(machine)}
	change(&response)
	return server.sender.SendRows(ctx, &response, rows, int(request.ClientID))
}

// pullOf is for a client on machine 1 of 3. It also returns the right result.
func pullOf(seq int64, serversPerMachine int, ids ...int64) (p *Pull, want []byte) {
	p = &Pull{
		Request: Message{ServiceID: 9, MsgSeq: seq}, IDs: ids, Machine: 1, Machines: 3, ServersPerMachine: serversPerMachine,
		Local: tableOf(1), Result: make([]byte, 6*len(ids)),
	}
	want = []byte{}
	for _, id := range ids {
		p.Owners = append(p.Owners, id/100)
		if id/100 == 1 {
			p.LocalRows = append(p.LocalRows, id-100)
		}
		want = le.AppendUint16(le.AppendUint16(le.AppendUint16(want, uint16(id)), uint16(id)), uint16(id))
	}
	return p, want
}

func TestAPullGivesTheRowsInTheOrderOfItsIDs(t *testing.T) {
	servers, clients := connectJob(t, 6, 1)
	ctx, stop := context.WithCancel(t.Context())
	served := testnet.Go(func() error {
		testnet.Each(len(servers), func(id int) (err error) {
			for err == nil {
				err = answerPull(ctx, servers[id], id/2, func(*Message) {})
			}
			return err
		})
		return nil
	})
	var seq int64
	pull := func(t require.TestingT, ids []int64) {
		seq++
		p, want := pullOf(seq, 2, ids...)
		require.NoError(t, clients[0].Pull(ctx, p))
		require.Equal(t, want, p.Result)
	}
	rapid.Check(t, func(t *rapid.T) { pull(t, rapid.SliceOf(rapid.Int64Range(0, 299)).Draw(t, "ids")) })
	many := make([]int64, 1<<20) // Their rows do not fit a socket, nor one system call.
	for i := range many {
		many[i] = int64(i * 7 % 300)
	}
	pull(t, many)
	stop()
	require.NoError(t, testnet.Take(t, served))
}

func TestAPullGoesOnAfterATimeoutAndALaterOneDropsItsResponses(t *testing.T) {
	servers, clients := connectJob(t, 3, 1)
	answer := func() { require.NoError(t, answerPull(testnet.Context(t), servers[0], 0, func(*Message) {})) }
	givenUp, _ := pullOf(1, 1, slices.Repeat([]int64{5, 6}, 50_000)...)
	require.ErrorIs(t, clients[0].Pull(testnet.AtOnce(t), givenUp), ErrEmpty)
	defer func() { assert.Equal(t, make([]byte, len(givenUp.Result)), givenUp.Result) }()
	p, want := pullOf(2, 1, 7, 150, 8)
	require.ErrorIs(t, clients[0].Pull(testnet.AtOnce(t), p), ErrEmpty)
	answer()
	require.ErrorIs(t, clients[0].Pull(testnet.Briefly(t), p), ErrEmpty)
	answer()
	require.NoError(t, clients[0].Pull(testnet.Context(t), p))
	assert.Equal(t, want, p.Result)
	_, _, err := servers[0].receiver.RecvMessage(testnet.Briefly(t))
	assert.ErrorIs(t, err, ErrEmpty, "each request is sent once")
}

func TestAResponseThatDoesNotFitFailsTheJob(t *testing.T) {
	for want, change := range map[string]func(*Message){
		"the shape [1 3] and type 1": func(m *Message) { m.Tensors[0].Code = Uint },
		"not asked for":              func(m *Message) { m.ServerID = 2 },
		"a response of service 4":    func(m *Message) { m.ServiceID = 4 },
	} {
		servers, clients := connectJob(t, 3, 1)
		p, _ := pullOf(1, 1, 5)
		pulled := testnet.Go(func() error { return clients[0].Pull(testnet.Context(t), p) })
		answered := answerPull(testnet.Context(t), servers[0], 0, change)
		assert.ErrorContains(t, testnet.Take(t, pulled), want)
		if answered != nil { // The failure may come back to the server before its send has returned.
			assert.ErrorIs(t, answered, ErrClosed)
		}
		testnet.Take(t, servers[2].Done())
	}
}

func TestAWrongPullIsRefusedBeforeAnythingIsSent(t *testing.T) {
	servers, clients := connectJob(t, 3, 1)
	for want, change := range map[string]func(*Pull){
		"is on machine 3":      func(p *Pull) { p.Owners[0] = 3 },
		"is on machine -1":     func(p *Pull) { p.Owners[0] = -1 },
		"no row 100":           func(p *Pull) { p.LocalRows[0] = 100 },
		"no row -1":            func(p *Pull) { p.LocalRows[0] = -1 },
		"0 have a local row":   func(p *Pull) { p.LocalRows = nil },
		"do not fit":           func(p *Pull) { p.Result = p.Result[1:] },
		"2 ids and 1 owners":   func(p *Pull) { p.Owners = p.Owners[1:] },
		"no machine 3 of 3":    func(p *Pull) { p.Machine = 3 },
		"must not be a scalar": func(p *Pull) { p.Local.Shape = nil },
	} {
		p, _ := pullOf(1, 1, 5, 150)
		change(p)
		err := clients[0].Pull(testnet.AtOnce(t), p)
		assert.ErrorIs(t, err, action.ErrArgument, want)
		assert.ErrorContains(t, err, want)
	}
	_, _, err := servers[0].receiver.RecvMessage(testnet.Briefly(t))
	assert.ErrorIs(t, err, ErrEmpty)
	err = servers[0].sender.SendRows(t.Context(), &Message{Tensors: []Tensor{tableOf(0)}}, []int64{100}, 0)
	assert.ErrorContains(t, err, "no row 100")
}
