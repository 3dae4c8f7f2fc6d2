package dgl

import (
	"bufio"
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/testnet"
)

func edited(frame []byte, at int, with ...byte) []byte {
	frame = bytes.Clone(frame)
	copy(frame[at:], with)
	return frame
}

func TestBadBytesEndOnlyTheirConnection(t *testing.T) {
	plain, header := captured[0].frames[0], captured[1].frames[0]
	const count, tensor = 31, 39 // Offsets in those.
	for _, bad := range []struct {
		cause   string
		wire    []byte
		hangsUp bool
	}{
		{"negative length -1", length(-1), false},
		{"9223372036854775807 bytes, and the queue 200", length(math.MaxInt64), false},
		{"201 bytes, and the queue 200", length(201), false},
		{"without the end signal", nil, true},
		{"length was cut after 3 of 8 bytes", length(5)[:3], true},
		{"a frame was cut after 2 of 5 bytes", append(length(5), 1, 2), true},
		{"needs 24 bytes, and it has 16", framed(header, sevenEight), false},
		{"needs 24 bytes, and it has 190", slices.Concat(framed(header), length(190)), false}, // It would never have room.
		{"ended before its tensor 0", slices.Concat(framed(header), length(0)), false},
		{"ended before its tensor 0; then a frame was cut", framed(header, oneToSix)[:90], true},
		{"a message has 312 bytes, and the queue 200", framed(edited(header, tensor+8, 20)), false},
		{"ends too soon", framed(plain[:len(plain)-1]), false},
		{"1 bytes too many", framed(append(bytes.Clone(plain), 0)), false},
		{"announces 2 frames for 1", framed(edited(header, len(header)-4, 2)), false},
		{"the limit is 4096", framed(edited(plain, count+7, 1)), false},
		{"-1 dimensions", framed(edited(header, tensor, 255, 255, 255, 255)), false},
		{"4 lanes", framed(edited(header, tensor+6, 4)), false},
		{"shared memory", framed(edited(header, tensor+24, 1)), false},
	} {
		t.Run(bad.cause, func(t *testing.T) {
			memory := counted(t)
			r := listen(t, Config{QueueSize: 200, Memory: memory}, 2)
			culprit, bystander := dialBare(t, r), dialBare(t, r)
			write(t, culprit, append(framed(plain), bad.wire...))
			if bad.hangsUp {
				require.NoError(t, culprit.Close())
			}
			first, _, err := r.RecvMessage(testnet.Context(t))
			require.NoError(t, err, "what came before is delivered")
			memory.Free(first.Data)

			_, sender, err := r.RecvMessage(testnet.Context(t))
			require.ErrorContains(t, err, bad.cause)
			assert.ErrorIs(t, err, action.ErrPeer)
			peer, _ := errors.AsType[*PeerError](err)
			require.NotNil(t, peer)
			assert.Equal(t, []any{0, 0, culprit.LocalAddr().String()}, []any{sender, peer.ID, peer.Address})
			_, again := r.RecvFrom(testnet.Context(t), 0)
			assert.Equal(t, err, again)

			write(t, bystander, framed(plain, nil))
			last, sender, err := r.RecvMessage(testnet.Context(t))
			require.NoError(t, err)
			memory.Free(last.Data)
			assert.Equal(t, 1, sender)
			_, _, err = r.RecvMessage(testnet.Context(t))
			assert.ErrorIs(t, err, ErrClosed)
		})
	}
}

func TestMemoryFollowsTheBytesAndNotTheClaim(t *testing.T) {
	memory := counted(t)
	r := listen(t, Config{Memory: memory, SlotTimeout: time.Millisecond}, 1)
	conn := dialBare(t, r)
	write(t, conn, append(length(10<<30), make([]byte, 1000)...))
	require.NoError(t, conn.Close())
	_, _, err := r.Recv(testnet.Context(t))
	assert.ErrorContains(t, err, "cut after 1000 of")
	assert.Equal(t, initialAllocation, memory.peak)
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	for _, address := range []string{"tcp://node:1", " TCP://node:1\n", "node:1"} {
		hostPort, err := parseAddress(address)
		require.NoError(t, err)
		assert.Equal(t, "node:1", hostPort)
	}
	for _, address := range []string{"", "mpi://0", "udp://node:1", "tcp://node", "tcp://::1:5", "tcp://node:65536", "tcp://:1", "tcp://127.0.0:1"} {
		_, err := parseAddress(address)
		assert.ErrorIs(t, err, action.ErrArgument, address)
	}
}

// scarceMemory runs out after some allocations.
type scarceMemory struct {
	*countedMemory
	left int
}

func (m *scarceMemory) Grow(old []byte, size int, backlog int64) []byte {
	m.left--
	if m.left < 0 {
		return nil
	}
	return m.countedMemory.Grow(old, size, backlog)
}

func TestALackOfMemoryEndsTheConnectionAndLeaksNothing(t *testing.T) {
	tensor := Tensor{Code: Uint, Bits: 8, Shape: []int64{2}, Data: []byte("ab")}
	for allocations := range 3 {
		r := listen(t, Config{Memory: &scarceMemory{counted(t), allocations}}, 1)
		s := connect(t, Config{}, r.Address())
		require.NoError(t, s.SendMessage(testnet.Context(t), &Message{Data: []byte("data"), Tensors: []Tensor{tensor, tensor}}, 0))
		_, _, err := r.RecvMessage(testnet.Context(t))
		assert.ErrorContains(t, err, "no memory")
	}
}

// Whatever a sender writes, receiving ends, within the queue's memory and with none of it left.
func FuzzStream(f *testing.F) {
	for _, c := range captured {
		f.Add(slices.Concat(framed(c.frames...), framed(c.frames...), length(0)), uint8(1))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), uint8(0))
	address, _ := listenBare(f)
	spare, err := endpoint.Dial(f.Context(), strings.TrimPrefix(address, scheme), false, 0) // Only to name the peer.
	require.NoError(f, err)
	defer spare.Close()

	f.Fuzz(func(t *testing.T, stream []byte, asMessages uint8) {
		const queueSize = 256
		memory := counted(t)
		r := listen(t, Config{QueueSize: queueSize, Memory: memory, SlotTimeout: time.Nanosecond}, 1)
		in := &r.inboxes[0]
		r.mu.Change(func() { in.conn, r.free = spare, nil })
		r.running.Go(func() {
			(&connReader{Receiver: r, in: in, conn: spare}).readAll(bufio.NewReader(bytes.NewReader(stream)))
		})
		for i := 0; ; i++ {
			d := r.receive(testnet.Context(t), anySender, asMessages>>(i%8)&1 == 1)
			if d.err != nil {
				require.NotErrorIs(t, d.err, ErrEmpty)
				break
			}
			memory.Free(d.frame)
			for i := 0; d.message != nil && i < len(d.message.Tensors); i++ {
				memory.Free(d.message.Tensors[i].Data)
			}
		}
		require.NoError(t, r.Close())
		require.LessOrEqual(t, memory.peak, 2*queueSize)
	})
}
