package control

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/testcert"
)

func TestAJobFromJoiningToALoss(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 3, func(c *ControllerConfig) { c.Grace = 50 * time.Millisecond })
		workers := []*Worker{c.join(0), c.join(1), c.join(2)}
		require.NoError(t, c.WaitForWorld(patiently(t)))

		for _, rank := range c.mustCall(Named("echo", []byte("step-1200"))).Ranks {
			assert.Equal(t, "step-1200", string(rank.Data))
		}
		c.mustCall(MindIO(mindio.Request{Op: action.OpCollection}))

		require.NoError(t, workers[1].RaiseFault("loss is NaN"))
		assert.Equal(t, Event{Kind: Fault, Rank: 1, Text: "loss is NaN"}, c.next(Fault))

		require.NoError(t, workers[0].Handle("save", echo))
		require.NoError(t, workers[1].Handle("save", func(context.Context, Request) ([]byte, error) {
			return nil, errors.New("disk full")
		}))
		require.NoError(t, workers[2].Handle("save", func(ctx context.Context, _ Request) ([]byte, error) {
			return nil, workers[2].Close()
		}))
		report, err := c.Call(patiently(t), Named("save", nil))
		require.ErrorIs(t, err, action.ErrFailed)
		assert.Equal(t, []string{"ok", "failed", "lost"}, states(report))
		assert.Equal(t, "disk full", report.Ranks[1].ErrorText)
		assert.EqualValues(t, 2, c.next(Lost).Rank)

		c.join(2)
		assert.EqualValues(t, 2, c.next(Returned).Rank)
		c.mustCall(Named("echo", nil))
	})
}
