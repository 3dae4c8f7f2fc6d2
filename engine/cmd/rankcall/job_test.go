package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/control"
)

func makeFiles(t *testing.T, files map[string]string) (dir string) {
	dir = t.TempDir()
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func TestAJobThatIsNotRunningShowsItsCheckpointsAndLastIncident(t *testing.T) {
	dir := makeFiles(t, map[string]string{
		"step-000000900.pt": "", "step-000001000/.metadata": "", "step-000001100.pt.damaged-0a": "", ".rankcall/provisional-900": "",
		".rankcall/running": "an attempt", ".rankcall/launcher": "{",
		".rankcall/incidents.jsonl": `{"event":"incident","time":"2020-01-01T00:00:10+00:00","kind":"died","cause":"a","step":8,"idle_seconds":1}
{"event":"incident"}
{"event":"incid
{"event":"incident","time":"2020-01-01T00:00:20+00:00","kind":"raised","cause":"b\u001b[2J\nmore","step":8,"idle_seconds":2}
{"event":"resumed","time":"2020-01-01T00:00:21+00:00","step":5,"lost_seconds":3,"lost_steps":3}
`,
	})
	code, stdout, stderr := runCommand(t.Context(), "status "+dir+"/")
	assert.Equal(t, 3, code)
	assert.Equal(t, "rankcall status: no job is running in "+dir+"\n", stderr)
	assert.Regexp(t, `^CHECKPOINT +STEP +WRITTEN
step-000000900.pt +900 +\S+ ago; provisional
step-000001000 +1000 +\S+ ago
The last attempt ended without a word.*
Last incident \(of 2\), [\d.]+ days ago at step 8: b\\x1b\[2J
  it cost 3s and 3 steps
$`, stdout)

	_, stdout, _ = runCommand(t.Context(), "status --json "+dir)
	var shown remains
	require.NoError(t, json.Unmarshal([]byte(stdout), &shown))
	assert.Equal(t, "vanished", shown.State)
	assert.Equal(t, control.Incident{
		Time: time.Date(2020, 1, 1, 0, 0, 10, 0, time.UTC), Kind: "died", Cause: "a", Step: 8, LostSeconds: 9,
	}, shown.Incidents[0])
}

func TestAWrongDirectoryIsNamed(t *testing.T) {
	dir := makeFiles(t, map[string]string{"job/step-000000001.pt": ""})
	for _, command := range []string{"status", "stacks", "save", "stop"} {
		for arguments, want := range map[string]string{
			"":                             "checkpoint directory",
			dir:                            "no guarded job has used " + dir,
			dir + "/none":                  "there is no directory",
			dir + "/job/step-000000001.pt": "is not a directory",
			dir + "/job " + dir:            "unexpected argument",
		} {
			code, _, stderr := runCommand(t.Context(), command+" "+arguments)
			assert.Equal(t, 2, code, stderr)
			assert.Contains(t, stderr, want)
		}
		code, _, stderr := runCommand(t.Context(), command+" "+dir+"/job")
		assert.Equal(t, 3, code, stderr)
	}
}

func TestStatusTextOfAGuardedJob(t *testing.T) {
	now := time.Now()
	text := show(t, control.Status{
		Time: now, Job: "random", Directory: "/data/job", Page: "http://127.0.0.1:1/", Host: "a",
		Ranks:      []control.Member{{State: control.Connected}},
		StepTimes:  []control.StepTime{{Seconds: 9}, {Seconds: 0.25}},
		TimeUse:    &control.TimeUse{TotalSeconds: 3 * 86400, UsefulShare: 0.987},
		Snapshot:   &control.Saved{Step: 12, AgeSeconds: 0.1},
		Stragglers: []control.Straggler{{Rank: 3, Host: "b\n", Slowdown: 0.234, SinceStep: 9}},
		Incidents:  []control.Incident{{Time: now.Add(-time.Minute), Cause: "rank 1 died", Step: 4, Ongoing: true}},
		Totals:     control.Totals{Incidents: 7},
	}, "")
	assert.True(t, strings.HasPrefix(text, "Job in /data/job\nPage http://127.0.0.1:1/ on a\n"), text)
	assert.Contains(t, text, `
A step takes 250ms; 98.7% of the job's 3.0 days went into useful steps
Newest snapshot: step 12, 100ms old. Newest checkpoint: none
Straggler: rank 3 on b\n, 23% slower since step 9
Last incident (of 7), 1m0s ago at step 4: rank 1 died
  the job has not trained since
`)
}

func TestAnAnswerKeepsOnlyItsLineBreaks(t *testing.T) {
	var out strings.Builder
	require.NoError(t, writeLines(&out, "a\x1b[2J\r\n\n  b"))
	assert.Equal(t, "a\\x1b[2J\\r\n\n  b\n", out.String())
}
