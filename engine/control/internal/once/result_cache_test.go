package once

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStandbysRequestForStacksDoesNotMakeARepeatRunAgain(t *testing.T) {
	var cache ResultCache
	starts := func(controller string, serial uint64, name string) bool {
		run := &Run{Call: CallKey{Controller: controller, Serial: serial}, Name: name}
		cache.TurnTo(run.Call, name == "stacks")
		start, err := cache.Admit(run)
		require.NoError(t, err)
		return start
	}
	for serial := range uint64(2) {
		require.True(t, starts("commander", serial, "rollback"))
		for range 2 {
			require.True(t, starts("standby", 2*serial, "stacks"))
			require.True(t, starts("standby", 2*serial+1, "stacks"))
			require.True(t, starts("another standby", serial, "stacks"))
			assert.False(t, starts("commander", serial, "rollback"))
			_, answering := cache.Latest()
			assert.Equal(t, "rollback", answering.Name)
		}
	}
}
