package failover

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyASupersededControllersRefusalSendsAWorkerOn(t *testing.T) {
	r := NewRoute(2, 0)
	pause, again := r.Next(false, 0, &Refusal{Reason: "its rank is taken", Retry: true})
	assert.True(t, again && pause > 0 && r.Current() == 0)
	_, again = r.Next(false, 0, &Refusal{Retry: true, Superseded: true})
	assert.True(t, again && r.Current() == 1)
	_, again = r.Next(false, 0, &Refusal{Reason: "another job"})
	assert.False(t, again)
}

func TestARankIsOutsideTheWorldOnlyIfEveryControllerSaysSo(t *testing.T) {
	r, outside := NewRoute(2, 0), &Refusal{OutsideWorld: true}
	for i, cause := range []error{outside, ErrSilent, outside} {
		_, again := r.Next(false, 0, cause)
		require.True(t, again)
		assert.Equal(t, (i+1)%2, r.Current())
	}
	_, again := r.Next(false, 0, outside)
	assert.False(t, again)
}
