package snapshot

import (
	"context"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/mtls"
	"rankcall/engine/snapshot/internal/local"
)

func TestBadKeeperSettingsAreRefused(t *testing.T) {
	for cause, config := range map[string]KeeperConfig{
		"no name":                {},
		"not a loopback address": {Job: "j", Listen: "0.0.0.0:0"},
		"is not an address":      {Job: "j", Listen: "29700"},
		"an address to listen":   {Job: "j", Advertise: "127.0.0.1:1"},
		"control port is 65536":  {Job: "j", Listen: "127.0.0.1:0", ControlPort: 65536},
		"which is advertised":    {Job: "j", Listen: "127.0.0.1:0", Advertise: "127.0.0.1:0"},
		"must be another":        {Job: "j", Listen: "127.0.0.1:7", ControlPort: 7},
		"absent.pem":             {Job: "j", TLS: &mtls.Config{CertFile: "absent.pem", KeyFile: "absent.pem", CAFiles: []string{"absent.pem"}}},
		"limit is negative":      {Job: "j", MemoryLimit: -1},
	} {
		_, err := NewKeeper(config)
		assert.ErrorIs(t, err, action.ErrArgument)
		assert.ErrorContains(t, err, cause)
	}
}

func TestAHeldGenerationStaysOnEveryMachine(t *testing.T) {
	j := newJob(t, 3, KeeperConfig{})
	j.startRanks(0, 1, 2)
	j.commit(1)
	held := j.newest(1)
	for step := range int64(4) {
		j.commit(2 + step)
	}
	assert.Contains(t, j.keepers[2].Status().Held, int64(1))
	j.finish()
	j.check(held, 1)

	// The name is free for the next job while the reader goes on.
	_, err := StatusOf(patient(t), j.name, "1")
	assert.ErrorIs(t, err, ErrNoKeeper)
	require.NoError(t, held.Close())
	for _, keeper := range j.keepers {
		assert.NoError(t, awaitEnd(t, keeper))
	}
}

func TestAHoldWithoutRoomPausesSnapshots(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{MemoryLimit: 250_000})
	j.ownSize = func(int32, int64) int64 { return 100_000 }
	j.startRanks(0)
	j.commit(1)
	held := j.newest(0)
	j.commit(2)
	recorded, err := j.saveOne(0, 3, false)
	require.NoError(t, err)
	assert.False(t, recorded)
	status := j.keepers[0].Status()
	assert.Equal(t, "paused", status.State)
	assert.Contains(t, status.Reason, "a generation is held")
	j.check(held, 1)

	require.NoError(t, held.Close())
	eventually(t, func() bool { return j.keepers[0].Status().State == "recording" }, "snapshots resume")
	recorded, err = j.saveOne(0, 4, false)
	require.NoError(t, err)
	assert.True(t, recorded)
}

func TestStateThatDoesNotFitIsAnErrorWithTheSizes(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	_, err := j.ranks[0].Begin(patient(t), 2, false)
	require.NoError(t, err)
	_, err = j.ranks[0].Reserve(patient(t), []Piece{{Name: "a", Size: 1 << 45}})
	require.ErrorIs(t, err, ErrMemory)
	assert.Regexp(t, `needs 33554432 MiB more, but .* has \d+ MiB left of \d+ MiB`, err.Error())
	require.NoError(t, j.ranks[0].Abort())
	j.resumesFrom(1)
	j.commit(3)
}

func TestMemoryIsTwoGenerationsWithTheirParity(t *testing.T) {
	const size = 3 << 20
	j := newJob(t, 4, KeeperConfig{})
	j.ownSize = func(int32, int64) int64 { return size }
	j.startRanks(0, 1, 2, 3)
	for step := range int64(4) {
		j.each(func(rank int32, _ *Rank) {
			_, err := j.saveOne(rank, step, true)
			assert.NoError(t, err)
		})
	}
	j.commit(4)
	for _, keeper := range j.keepers {
		status := keeper.Status()
		assert.LessOrEqual(t, float64(status.MemoryBytes), 1.01*2*(size+size/3))
		assert.EqualValues(t, 5*size, status.SentBytes)
		assert.False(t, status.EveryStep)
	}
}

func TestAKeeperWithoutRanksEndsByItself(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{Linger: -1})
	j.startRanks(0)
	j.keepers[0].change(func() { j.keepers[0].settings.Linger = time.Nanosecond })
	j.commit(1)
	held := j.newest(0)
	j.killRanks()
	j.check(held, 1)
	require.NoError(t, held.Close())
	assert.ErrorIs(t, awaitEnd(t, j.keepers[0]), ErrStopped)
}

func TestStopWaitsForTheEndAndSparesAKeeperInUse(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	require.ErrorIs(t, Stop(patient(t), j.name, "0"), action.ErrState)
	j.awaitIdle()
	j.keepers[0].mu.Change(func() { // As if the keeper were frozen. It must not stop once it wakes.
		require.ErrorIs(t, Stop(briefly(t), j.name, "0"), context.DeadlineExceeded)
	})
	j.startRanks(0)
	j.resumesFrom(1)
	j.awaitIdle()
	require.NoError(t, Stop(patient(t), j.name, "0"))
	assert.Zero(t, j.keepers[0].Status().MemoryBytes)
	assert.ErrorIs(t, j.keepers[0].Err(), ErrStopped)
	assert.ErrorIs(t, Stop(patient(t), j.name, "0"), ErrNoKeeper)
}

func (j *job) awaitIdle() {
	j.killRanks()
	for _, k := range j.keepers {
		require.True(j, k.mu.Until(patient(j.T), k.core.Idle))
	}
}

func TestALingeringKeeperTakesOverTheSettingsAndKeepsItsState(t *testing.T) {
	t.Parallel()
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 1)
	j.commit(1)
	moved := KeeperConfig{Job: j.name, Machine: "0", Listen: "127.0.0.2:0"}
	_, err := NewKeeper(moved)
	require.ErrorContains(t, err, "its ranks depend on its address")

	j.awaitIdle()
	_, err = NewKeeper(moved)
	require.ErrorIs(t, err, ErrKeeperRunning)
	require.Contains(t, j.keepers[0].Address(), "127.0.0.2:")
	j.startRanks(0, 1)
	j.resumesFrom(1)
}

func TestALingeringKeeperGivesItsPortToAnotherJob(t *testing.T) {
	old := newJob(t, 1, KeeperConfig{Listen: "127.0.0.1:0"})
	old.startRanks(0)
	old.awaitIdle()
	k := old.keepers[0]
	call, err := askOnce(patient(t), k.socket, local.Request{Op: local.OpYield, Wanted: k.network.bound})
	require.NoError(t, err)
	require.Positive(t, call.Answer.AskAgain, "its ranks may be restarting")

	k.change(func() { k.idleSince = time.Now().Add(100*time.Millisecond - portGrace) })
	newJob(t, 1, KeeperConfig{Listen: k.Address()})
	assert.ErrorContains(t, k.Err(), "another job needed its port")
}

func TestALingeringKeeperGivesItsMemoryOnlyIfThatIsEnough(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	j.awaitIdle()
	k, asker := j.keepers[0], newJob(t, 1, KeeperConfig{}).keepers[0]
	k.change(func() { k.idleSince = time.Now().Add(-memoryGrace) })
	assert.False(t, asker.askToYield(k.socket, local.Request{Op: local.OpYield, Size: 1 << 30}))
	assert.False(t, asker.askToYield(k.socket, local.Request{Op: local.OpYield, Size: 1000, Cgroup: "another"}))
	assert.True(t, asker.askToYield(k.socket, local.Request{Op: local.OpYield, Size: 1000}))
	assert.ErrorContains(t, k.Err(), "another job needed its memory")
}

func TestAKeeperTakesOverLimitsWhileRanksJoin(t *testing.T) {
	j := newJob(t, 1, KeeperConfig{})
	j.ranks = []*Rank{j.newRank(0, 2, 0)}
	eventually(t, func() bool { return j.keepers[0].Status().State == "joining" }, "the rank joins")
	_, err := NewKeeper(KeeperConfig{Job: j.name, Machine: "0", MemoryLimit: 1})
	require.ErrorIs(t, err, ErrKeeperRunning)
	j.newRank(1, 2, 0)
	_, err = j.saveOne(0, 1, true)
	assert.ErrorIs(t, err, ErrMemory)
}

func TestAFinishedKeeperEndsWhenTheReadersMachineGoes(t *testing.T) {
	t.Parallel()
	j := newJob(t, 2, KeeperConfig{Linger: -1})
	j.startRanks(0, 1)
	j.commit(1)
	j.newest(1)
	j.finish()
	j.killRanks()
	require.NoError(t, j.keepers[1].Close())
	assert.NoError(t, awaitEnd(t, j.keepers[0]))
}

func TestTLSFilesAreNotNeededAgainWhenARunStarts(t *testing.T) {
	files := testcert.New(t).Valid()
	j := newJob(t, 2, KeeperConfig{TLS: &files})
	require.NoError(t, os.Remove(files.CertFile))
	j.startRanks(0, 1)
	j.commit(1)
}

func TestAKeeperWithRanksKeepsItsPort(t *testing.T) {
	t.Parallel()
	j := newJob(t, 1, KeeperConfig{Listen: "127.0.0.1:0"})
	j.startRanks(0)
	_, err := NewKeeper(KeeperConfig{Job: j.name + "'s neighbour", Listen: j.keepers[0].Address()})
	assert.ErrorContains(t, err, "address already in use")
	j.commit(1)
}

func TestASecondLaunchCannotTakeARunningJobsPlace(t *testing.T) {
	t.Parallel()
	j := newJob(t, 1, KeeperConfig{})
	j.startRanks(0)
	j.commit(1)
	err := j.newRank(0, 1, 0).WaitJoined(patient(t))
	assert.ErrorIs(t, err, action.ErrState)
	assert.ErrorContains(t, err, "the job is running already")
	j.commit(2)
}

func TestAWrongListOfKeepersIsNamed(t *testing.T) {
	j, other := newJob(t, 2, KeeperConfig{}), newJob(t, 2, KeeperConfig{})
	join := func(keepers ...string) *Rank {
		r, err := NewRank(RankConfig{Job: j.name, Machine: "0", WorldSize: 2, Keepers: keepers})
		require.NoError(t, err)
		t.Cleanup(func() { _ = r.Close() })
		return r
	}
	own, foreign := j.keepers[0].Address(), other.keepers[0].Address()
	assert.ErrorContains(t, join(foreign, j.keepers[1].Address()).WaitJoined(patient(t)), "lacks this machine's, "+own)
	assert.ErrorContains(t, join(own, "0.0.0.0:1").WaitJoined(patient(t)), "not a loopback address")

	r := join(own, foreign)
	eventually(t, func() bool {
		return strings.Contains(r.WaitJoined(briefly(t)).Error(), "no word from the keeper at "+foreign)
	}, "it is named")
}

func TestOneRankOnTwoMachinesIsRefused(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.ranks = []*Rank{j.newRank(0, 2, 0), j.newRank(0, 2, 1)}
	j.each(func(_ int32, r *Rank) {
		assert.ErrorContains(t, r.WaitJoined(patient(t)), "rank 0 has joined the keepers at")
	})
}

func TestKeepersUseTLSAndLetNoStrangerIn(t *testing.T) {
	own, foreign := testcert.New(t).Valid(), testcert.New(t).Valid()
	j := newJob(t, 2, KeeperConfig{TLS: &own})
	j.startRanks(0, 1)
	j.commit(1)

	foreign.CAFiles, j.config.TLS = own.CAFiles, &foreign
	j.killRanks()
	j.startKeeper(1)
	j.ranks = []*Rank{j.newRank(0, 2, 0), j.newRank(1, 2, 1)}
	stranger := j.keepers[1]
	eventually(t, func() bool {
		return strings.Contains(stranger.Status().Reason+j.keepers[0].Status().Reason, "certificate")
	}, "the cause is named")
	assert.Zero(t, stranger.Status().ReceivedBytes)

	j.config.TLS = &own
	j.killRanks()
	j.startKeeper(1)
	j.startRanks(0, 1)
	j.resumesFrom(1)
}

func TestGarbageOnTheKeepersPortHarmsNothing(t *testing.T) {
	j := newJob(t, 2, KeeperConfig{})
	j.startRanks(0, 1)
	for _, garbage := range []string{"GET / HTTP/1.1\r\n\r\n", "\x02\x00\x00\x00[]"} {
		conn, err := net.Dial("tcp", j.keepers[0].Address())
		require.NoError(t, err)
		_, err = conn.Write([]byte(garbage))
		require.NoError(t, err)
		_, _ = conn.Read(make([]byte, 1000))
		require.NoError(t, conn.Close())
	}
	j.commit(1)
	j.resumesFrom(1)
}
