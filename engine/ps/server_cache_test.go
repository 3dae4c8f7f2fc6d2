package ps

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/internal/testnet"
)

func TestACacheSaveFailsWithoutARefusalThatWouldStallPaddlesClient(t *testing.T) {
	for _, request := range []rawRequest{
		raw(shuffleCache, sparseID, "day", "1", "0.0"), raw(saveCache, sparseID, "day", "1"), raw(saveCache, sparseID),
	} {
		j := serve(t, everyKind(t), t.TempDir())
		conn := testnet.Dial(t, j.addresses[0])
		reply, _ := ask(t, conn, raw(cacheThreshold, sparseID).PsRequest, nil)
		assert.Contains(t, string(reply.Text), "no cache model")
		reply, _ = ask(t, conn, raw(awaitPatch, AllTables).PsRequest, nil)
		assert.Zero(t, reply.GetCode())
		assert.NoError(t, j.running[0].Err())

		reply, _ = ask(t, conn, request.PsRequest, nil)
		assert.Zero(t, reply.GetCode())
		reply, _ = ask(t, conn, raw(saveAll, AllTables, "day", "0").PsRequest, nil)
		assert.Zero(t, reply.GetCode())
		assert.ErrorIs(t, j.running[0].Err(), ErrSaveFailed, "a save of the tables does not make up for it")
		assert.ErrorContains(t, j.running[0].Err(), "no cache model")
	}
}
