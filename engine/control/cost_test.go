package control

import (
	"math/bits"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control/internal/wire"
	"rankcall/engine/guest"
	"rankcall/engine/internal/testcert"
)

func liveMemory() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func TestAnIdleRankCostsUnder16KiB(t *testing.T) {
	const world = 400
	before := liveMemory()
	c := listen(t, nil, world)
	for rank := range int32(world) {
		c.processor(rank)
	}
	assert.Less(t, (liveMemory()-before)/world, int64(16<<10))
}

func TestASendABeatAndAnAnswerAllocateNothing(t *testing.T) {
	c := listen(t, nil, 1)
	c.processor(0)
	c.server.Lock()
	defer c.server.Unlock()
	p, body := c.core.members[0].peer, []byte("request")
	incoming := append(encodeFrame(wire.TypeBeat, wire.Progress{Step: 1, PhaseChanges: 1, Phase: "forward"}.Encode()), encodeFrame(wire.TypeAnswer, wire.Answer{}.Encode())...)
	sent := true
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		sent = c.core.transmit(p, wire.TypeCall, 0, body) && sent
		p.Received(incoming)
	}))
	assert.True(t, sent)
}

func listedSockets() (n int) {
	for i := range guest.Sockets {
		n += bits.OnesCount64(guest.Sockets[i].Load())
	}
	return n
}

func TestSocketsAreListedForAForkedChildWhileTheyAreOpen(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 1)
		w := c.join(0)
		assert.Equal(t, 3, listedSockets(), "the listener and both ends of the link")
		require.NoError(t, w.Close())
		require.NoError(t, c.Close())
		assert.Zero(t, listedSockets())
	})
}
