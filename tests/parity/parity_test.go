// Package parity plays the scenarios against engine/action on fake time.
package parity

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
)

func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("*/*.json")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(strings.TrimSuffix(file, ".json"), func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			var s scenario
			require.NoError(t, json.Unmarshal(text, &s))
			require.Len(t, s.Expect, len(s.Steps))
			t.Setenv(action.TimeLimitVariable, valueOr(s.Env, ""))
			synctest.Test(t, func(t *testing.T) { check(t, &s) })
		})
	}
}

func check(t *testing.T, s *scenario) {
	policy, err := action.ParsePolicy(valueOr(s.Policy, "mindio"))
	require.NoError(t, err)
	engine, err := action.New(action.Config{Policy: policy})
	require.NoError(t, err)
	p := &player{engine: engine, policy: policy, plainSender: s.Sender == "plain"}

	for i, want := range s.Expect {
		got := p.play(i, &s.Steps[i])
		if s.Timed && got.Secs != nil {
			require.InDelta(t, want["secs"], *got.Secs, 1, "seconds of step %d", i)
		}
		got.Secs = nil
		delete(want, "secs")
		require.JSONEq(t, marshal(t, want), marshal(t, got), "step %d", i)
	}
}

func marshal(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}
