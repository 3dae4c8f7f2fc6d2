package simulation

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot/internal/coordinator"
)

// traffic is the bytes that a keeper has sent, and those of the directives that it got. Messages count as JSON.
type traffic struct {
	state, manifests, reports, directives int
	rounds                                int
	start                                 int // The size of the directive that formed the run.
}

func (t *traffic) countDirective(d *coordinator.Directive, size int) {
	t.rounds++
	t.directives += size
	if d.Start != nil {
		t.start = size
	}
}

const shardBytes = 700

// measureTraffic returns the most traffic of any machine from a job's first commit to its second.
func measureTraffic(t *testing.T, machines int) (most traffic) {
	j := newJob(1, tally{}, nil)
	j.encodes, j.delaysReports, j.measuring, j.smallBytes = true, true, true, 1<<20
	require.NoError(t, j.live(func() {
		for range machines {
			j.addHost(1)
		}
		j.calm = true
		l := &launch{calm: true, commits: progressTicks, shape: shape{shard: shardBytes, model: 500, steady: true, equal: true}}
		j.start(l)
		reach := func(commits int) (sofar []traffic) {
			if !j.sleepUntil(progressTicks, func() bool { return j.commits == commits }) {
				j.failf("no progress: %v", j.lastWait)
			}
			for _, k := range j.keepers {
				sofar = append(sofar, k.traffic)
			}
			return sofar
		}
		before := reach(1)
		for i, after := range reach(2) {
			most.state = max(most.state, after.state-before[i].state)
			most.manifests = max(most.manifests, after.manifests-before[i].manifests)
			most.reports = max(most.reports, after.reports-before[i].reports)
			most.directives = max(most.directives, after.directives-before[i].directives)
			most.rounds = max(most.rounds, after.rounds-before[i].rounds)
			most.start = max(most.start, after.start)
		}
		l.calm = false // The ranks end with their keepers.
	}))
	t.Logf("%4d machines, bytes for each machine and step: %d of state and parity, %d of manifests, %d of reports and %d of directives, in %d rounds",
		machines, most.state, most.manifests, most.reports, most.directives, most.rounds)
	t.Logf("%4d machines, what grows: the controller gets %d bytes and sends %d for each step, and sends each machine %d once for each run",
		machines, machines*most.reports, machines*most.directives, most.start)
	return most
}

func TestTrafficForEachMachineDoesNotGrowWithTheJob(t *testing.T) {
	t.Parallel()
	small, large := measureTraffic(t, 16), measureTraffic(t, 1024)
	assert.Equal(t, shardBytes+randomStateBytes, small.state, "a machine sends its own bytes once, and none that all have")
	assert.Equal(t, small.state, large.state)
	assert.Equal(t, small.rounds, large.rounds)
	// Numbers take more digits in a larger job.
	assert.InEpsilon(t, small.manifests, large.manifests, 0.05)
	assert.InEpsilon(t, small.reports, large.reports, 0.05)
	assert.InEpsilon(t, small.directives, large.directives, 0.05)
}
