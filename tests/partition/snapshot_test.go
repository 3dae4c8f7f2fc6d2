//go:build partition

package partition

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/snapshot"
	"rankcall/tests/processes/rig"
)

// shardSizes has five ranks, whose state is too large for its parity to travel in every step.
var shardSizes = []int{5_000_003, 70_000, 2_500_000, 1_200_001, 9}

// machine is a host with a keeper.
type machine struct {
	host
	keeper *rig.Keeper
}

// cluster is the machines of a job that takes snapshots, with TLS between them.
type cluster struct {
	*network
	job      string
	machines []machine
	run      *rig.Training
}

// startCluster starts a job on four machines, the first of which has two ranks.
func startCluster(t *testing.T) *cluster {
	c := &cluster{network: newNetwork(t), job: rig.JobName()}
	for range 4 {
		c.machines = append(c.machines, c.addMachine())
	}
	require.Zero(t, c.start(0, 0, 1, 2, 3))
	return c
}

func (c *cluster) addMachine() machine {
	h := c.addHost()
	// This key has no password, and nothing here revokes its certificate.
	const files = "../../engine/mtls/testdata/openssl/"
	return machine{h, h.Keeper(c.t, c.job, "", "--listen", address(h),
		"--tls-cert", files+"revoked.pem", "--tls-key", files+"revoked.key", "--tls-ca", files+"ca.pem")}
}

// start starts the ranks on the machines at these places, and returns the step that they resume from.
func (c *cluster) start(machineOf ...int) int {
	c.launch(machineOf...)
	return c.run.Resumed()
}

// launch is start without the wait.
func (c *cluster) launch(machineOf ...int) {
	var keepers []*rig.Keeper
	for _, place := range machineOf {
		keepers = append(keepers, c.machines[place].keeper)
	}
	c.run = rig.StartTraining(c.t, shardSizes, keepers...)
	c.run.Tell("resume")
}

// controller returns the place of the machine that runs the controller, and bystander that of another.
func (c *cluster) controller() int { return c.byAddress()[0] }
func (c *cluster) bystander() int  { return c.byAddress()[2] }

func (c *cluster) byAddress() []int {
	places := []int{0, 1, 2, 3}
	slices.SortFunc(places, func(a, b int) int {
		return strings.Compare(c.machines[a].keeper.Address, c.machines[b].keeper.Address)
	})
	return places
}

// lose is a loss of power: no other machine sees a link close. The launcher then ends the other ranks.
func (c *cluster) lose(place int) {
	c.isolate(c.machines[place].host)
	c.machines[place].keeper.Kill()
	c.run.Kill()
}

// beginRebuild replaces a machine with one behind a link so slow that its rebuild takes minutes, and returns once that has
// begun.
func (c *cluster) beginRebuild(place int) {
	replacement := c.addMachine()
	c.throttle(replacement.host, "400kbit")
	c.machines[place] = replacement
	c.launch(0, 0, 1, 2, 3)
	rig.Await(c.t, "the rebuild to begin", func() bool { return replacement.keeper.Status().ReceivedBytes > 0 })
	require.Equal(c.t, "recovering", replacement.keeper.Status().State)
}

// finish checks that the job is at a step with the bytes of an uninterrupted run, and ends it normally.
func (c *cluster) finish(step int) {
	c.run.RequireStep(step)
	c.run.Do("finish")
	for _, m := range c.machines {
		assert.Zero(c.t, m.keeper.ExitCode())
	}
}

// forEachVictim runs a test for the machine that has the controller, and for another.
func forEachVictim(t *testing.T, test func(t *testing.T, c *cluster, victim int)) {
	t.Parallel()
	for name, choose := range map[string]func(*cluster) int{"controller": (*cluster).controller, "bystander": (*cluster).bystander} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t)
			test(t, c, choose(c))
		})
	}
}

func TestAJobSurvivesTheLossOfOneMachineAfterAnother(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *cluster, victim int) {
		c.run.Train(5)
		c.run.Do("save")
		c.run.Do("copy-half")
		c.lose(victim)
		c.machines[victim] = c.addMachine()
		require.Equal(t, 6, c.start(3, 1, 2, 0, 2))

		// Nothing has been recorded since the rebuild, so this loss is survived only if the rebuild made parity too.
		second := (victim + 1) % len(c.machines)
		c.lose(second)
		c.machines[second] = c.addMachine()
		require.Equal(t, 6, c.start(1, 2, 3, 3, 0))

		// This loss comes while the parity of step 7 is on its way.
		c.run.Do("copy-half")
		c.run.Do("copy-rest")
		c.lose(victim)
		c.machines[victim] = c.addMachine()
		step := c.start(0, 0, 1, 2, 3)
		require.Contains(t, []int{6, 7}, step)

		c.run.Train(20 - step)
		c.finish(20)
	})
}

func TestAJobSurvivesTheLossOfAReplacementDuringItsRebuild(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *cluster, victim int) {
		c.run.Do("save")
		c.lose(victim)
		c.beginRebuild(victim)
		c.lose(victim)
		c.machines[victim] = c.addMachine()
		require.Equal(t, 1, c.start(2, 3, 0, 1, 1))
		c.run.Train(4)
		c.finish(5)
	})
}

func TestTheLossOfASecondMachineDuringARebuildIsNamed(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.run.Do("save")
	c.lose(0)
	c.beginRebuild(0)
	second := c.machines[1]
	c.isolate(second.host)
	c.run.Kill()
	c.unthrottle(c.machines[0].host)
	c.machines[1] = c.addMachine()
	c.launch(0, 0, 1, 2, 3)
	for _, rank := range c.run.Ranks {
		assert.Regexp(t, snapshot.ErrLost.Error()+".*ranks 0-2", rank.Answer())
	}
	c.run.Kill()

	// The failed start has dropped nothing, so the job goes on if the second machine was only cut off.
	c.heal()
	c.machines[1] = second
	require.Equal(t, 1, c.start(0, 0, 1, 2, 3))
	c.finish(1)
}

func TestASurvivorReadsEveryRankWithNoReplacementAndNoRanks(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *cluster, victim int) {
		c.run.Train(2)
		c.run.Do("save")
		c.lose(victim)
		c.run.RequireNewest(c.machines[(victim+1)%len(c.machines)].keeper, 3)
	})
}

func TestTheOtherRanksLearnThatAMachineStaysAway(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.run.Do("save")
	lost := c.machines[0]
	c.isolate(lost.host)
	lost.keeper.Kill()
	c.run.Tell("save")
	for _, rank := range c.run.Ranks[2:] {
		assert.Regexp(t, snapshot.ErrRunEnded.Error()+".*"+regexp.QuoteMeta(lost.keeper.Address), rank.Answer())
	}
	c.run.RequireNewest(c.machines[1].keeper, 1)
}

func TestAPartitionThatHealsCostsOnlySteps(t *testing.T) {
	forEachVictim(t, func(t *testing.T, c *cluster, victim int) {
		c.run.Do("save")
		c.run.Do("copy-half")
		c.isolate(c.machines[victim].host)
		c.run.Do("copy-rest")
		assert.Empty(t, c.run.Train(10), "steps 3 to 12")
		witness := c.machines[(victim+1)%len(c.machines)].keeper
		rig.Await(t, "the partition to be noticed", func() bool { return strings.Contains(witness.Status().Reason, "no word from") })
		assert.EqualValues(t, 1, witness.Status().Step)

		c.heal()
		c.run.Do("save")
		c.run.RequireNewest(witness, 13)
		c.finish(13)
	})
}

func TestASlowNetworkNeverStallsTraining(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.run.Do("save")
	slow := c.machines[3]
	c.throttle(slow.host, "100kbit") // Its parity then takes minutes, which is longer than the test waits for a step.
	c.run.Do("copy-half")
	c.run.Do("copy-rest")
	assert.Empty(t, c.run.Train(10), "steps 3 to 12")
	assert.EqualValues(t, 1, slow.keeper.Status().Step)

	c.unthrottle(slow.host)
	c.run.Do("save")
	c.run.RequireNewest(slow.keeper, 13)
	c.finish(13)
}

func TestASlowNetworkLeavesTheSameStepsUnrecordedOnAllRanks(t *testing.T) {
	t.Parallel()
	c := startCluster(t)
	c.throttle(c.machines[3].host, "24mbit") // Its parity then takes a second.
	var steps int
	var recorded []int
	rig.Await(t, "three generations, with steps between them", func() bool {
		const batch = 10
		steps, recorded = steps+batch, append(recorded, c.run.Train(batch)...)
		return len(recorded) >= 3 && recorded[len(recorded)-1] > len(recorded)
	})
	last, keeper := recorded[len(recorded)-1], c.machines[0].keeper
	rig.Await(t, "the last generation to be committed", func() bool { return keeper.Status().Step == int64(last) })
	assert.EqualValues(t, len(recorded), keeper.Status().Committed)
	c.run.RequireNewest(keeper, last)
	c.finish(steps)
	t.Logf("of %d steps, these were recorded: %v", steps, recorded)
}
