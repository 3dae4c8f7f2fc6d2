package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"rankcall/engine/snapshot"
)

const pieceName = "state"

// job has one rank and one keeper for each state.
type job struct {
	command, name string
	states        [][]byte
	keepers       []*exec.Cmd
	addresses     []string
	ranks         []*snapshot.Rank
	step          int64
	rebuilds      int
}

func startJob(command string, states [][]byte) *job {
	count := len(states)
	j := &job{command: command, name: "bench-" + rand.Text(), states: states,
		keepers: make([]*exec.Cmd, count), addresses: make([]string, count), ranks: make([]*snapshot.Rank, count)}
	for machine := range count {
		j.startKeeper(machine)
	}
	for machine := range count {
		j.join(machine)
	}
	j.waitJoined()
	return j
}

func (j *job) startKeeper(machine int) {
	keeper := exec.Command(j.command, "keeper", "--foreground", "--job", j.name, "--machine", fmt.Sprint(machine),
		"--listen", "127.0.0.1:0", "--log", os.DevNull)
	keeper.Stderr, keeper.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output := must(keeper.StdoutPipe())
	check(keeper.Start())
	j.keepers[machine], j.addresses[machine] = keeper, strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n')))
}

func (j *job) killKeeper(machine int) {
	check(j.keepers[machine].Process.Kill())
	_ = j.keepers[machine].Wait()
}

func (j *job) join(machine int) {
	j.ranks[machine] = must(snapshot.NewRank(snapshot.RankConfig{
		Job: j.name, Machine: fmt.Sprint(machine), Rank: int32(machine), WorldSize: len(j.ranks), Keepers: j.addresses,
	}))
}

func (j *job) waitJoined() {
	for _, rank := range j.ranks {
		check(rank.WaitJoined(ctx))
	}
}

func (j *job) closeRanks() {
	for _, rank := range j.ranks {
		check(rank.Close())
	}
}

func (j *job) stop() {
	j.closeRanks()
	for machine := range j.keepers {
		j.killKeeper(machine)
	}
}

func (j *job) status(machine int) *snapshot.Status {
	return must(snapshot.StatusOf(ctx, j.name, fmt.Sprint(machine)))
}

// awaitStatus polls a keeper, outside any timed part.
func (j *job) awaitStatus(machine int, wanted func(*snapshot.Status) bool) {
	for !wanted(j.status(machine)) {
		time.Sleep(time.Millisecond)
	}
}

// fill does a rank's part of the present step, up to its Commit.
func (j *job) fill(machine int, force bool) {
	rank, state := j.ranks[machine], j.states[machine]
	if !must(rank.Begin(ctx, j.step, force)) {
		panic(fmt.Sprint("step ", j.step, " is not recorded"))
	}
	spans := must(rank.Reserve(ctx, []snapshot.Piece{{Name: pieceName, Size: int64(len(state))}}))
	copy(spans[0].Bytes, state)
}

// commit measures how long a step holds up the only rank: Begin, Reserve, the copy and Commit. The keeper takes its
// checksum afterwards, and is idle again before the next measurement of either side.
func (j *job) commit() time.Duration {
	j.step++
	elapsed := timed(func() {
		j.fill(0, false)
		check(j.ranks[0].Commit())
	})
	j.awaitStatus(0, func(s *snapshot.Status) bool { return s.Step == j.step })
	return elapsed
}

// protect measures the time from the first rank's Commit until a rank knows that the generation is committed. That
// includes the checksums, the transfers, the parity and the controller's rounds, and not the ranks' copies.
func (j *job) protect() (elapsed time.Duration) {
	j.step++
	for machine := range j.ranks {
		j.fill(machine, true)
	}
	sent := j.sentBytes()
	elapsed = timed(func() {
		for _, rank := range j.ranks {
			check(rank.Commit())
		}
		generation := must(j.ranks[0].Hold(ctx))
		check(generation.Wait(ctx))
		check(generation.Close())
	})
	for machine := range j.keepers {
		j.awaitStatus(machine, func(s *snapshot.Status) bool { return s.Step == j.step && len(s.Held) == 0 })
	}
	j.checkTraffic("protect", j.sentBytes()-sent)
	return elapsed
}

// rebuild replaces each keeper in turn, and measures the time from its rank's joining, which is the last, until all
// ranks may go on. That includes the new keeper's connections, the controller's rounds, faulting in the new memory, the
// transfers, and the recovery of both data and parity. It does not include the start of the keeper's process.
func (j *job) rebuild() time.Duration {
	lost := j.rebuilds % machines
	j.rebuilds++
	j.closeRanks()
	j.killKeeper(lost)
	j.startKeeper(lost)
	sent := j.sentBytes()
	for machine := range j.ranks {
		if machine != lost {
			j.awaitStatus(machine, func(s *snapshot.Status) bool { return len(s.Ranks) == 0 })
			j.join(machine)
			j.awaitStatus(machine, func(s *snapshot.Status) bool { return len(s.Ranks) == 1 })
		}
	}
	elapsed := timed(func() {
		j.join(lost)
		j.waitJoined()
	})
	j.checkTraffic("rebuild", j.sentBytes()-sent)
	return elapsed
}

func (j *job) sentBytes() (total int64) {
	for machine := range j.keepers {
		total += j.status(machine).SentBytes
	}
	return total
}

// checkTraffic fails unless the keepers have sent what the baseline sends, within a thousandth.
func (j *job) checkTraffic(what string, sent int64) {
	needed := int64(machines * len(j.states[0]))
	if max(sent-needed, needed-sent) > needed/1000 {
		panic(fmt.Sprintf("the keepers sent %d bytes to %s, and the baseline %d", sent, what, needed))
	}
}

// verify fails unless the keepers, which have all been rebuilt, still have every rank's state.
func (j *job) verify(scratch []byte) {
	generation := must(j.ranks[0].Newest(ctx))
	defer generation.Close()
	for rank, state := range j.states {
		check(generation.Read(ctx, int32(rank), pieceName, scratch))
		if !bytes.Equal(scratch, state) {
			panic(fmt.Sprint("the state of rank ", rank, " has changed"))
		}
	}
}
