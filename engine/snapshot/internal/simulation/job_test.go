package simulation

// This file is a job's life: its launches, and the machines that each has.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"rankcall/engine/snapshot/internal/coordinator"
)

const (
	launchesPerJob = 30
	maxLocalRanks  = 3
	// progressTicks is how long a launch without faults may take. It needs a few hundred.
	progressTicks = 5000
)

// job is one seed's simulation.
type job struct {
	scheduler
	oracle
	tally tally

	smallBytes    int64
	encodes       bool // Messages go through JSON.
	delaysReports bool // A busy keeper's report waits for news.
	// A job either has wrong clocks, or leaves live keepers out of a launch and takes them back later. With both,
	// nothing could tell which of two runs is the newer.
	clockError int64
	leavesOut  bool
	measuring  bool // No step is forced or aborted.

	keepers []*keeper          // All that there have been.
	at      map[string]*keeper // The last at each address.
	hosts   []host             // The machines of the next launch, in the order of their ranks.
	leftOut []host
	launch  *launch

	calm         bool // No new fault happens.
	stalledUntil int  // When the last long delay ends.
	processes    int  // How many ranks run.
	rebuilding   int  // How many rebuilds run.
	changes      int  // Counts the changes of all keepers.
	lastWait     error
}

type host struct {
	address string
	ranks   int
}

// launch is one try to start all ranks. Ranks of two launches with the same roster may end up in one run.
type launch struct {
	roster    *coordinator.Roster
	processes []*process
	shape     shape
	stepTicks int
	reads     bool // Readers take holds.
	finishes  bool // Ranks call Finish after the last step.

	// A calm launch has no faults, and must commit so many steps that are not forced.
	calm    bool
	commits int
	tight   bool // Its keepers have memory for two generations, and not for three.
}

func newJob(seed uint64, total tally, trace func(string)) *job {
	j := &job{scheduler: scheduler{Rand: rand.New(rand.NewPCG(seed, 0)), trace: trace}, tally: total, at: map[string]*keeper{}}
	j.commitsAtRelease = -2
	j.smallBytes = pick[int64](&j.scheduler, 64, 64, 1<<20)
	j.encodes, j.delaysReports, j.leavesOut = j.oneIn(16), !j.oneIn(4), j.oneIn(2)
	if !j.leavesOut {
		j.clockError = 1 << 20
	}
	return j
}

func (j *job) simulate() error {
	machines := pick(&j.scheduler, 1, 2, 2, 2, 3, 3, 3, 4, 5)
	if j.oneIn(20) {
		machines = 6 + j.IntN(15)
	}
	return j.live(func() {
		for range machines {
			j.addHost(1 + j.IntN(pick(&j.scheduler, 1, maxLocalRanks)))
		}
		for left := launchesPerJob; left > 0; left-- {
			l := &launch{shape: j.newShape(), stepTicks: j.IntN(8), reads: j.oneIn(4), finishes: j.oneIn(2)}
			if left == 1 || j.oneIn(12) {
				l.commits, l.tight = 2, j.oneIn(3)
				if l.tight {
					l.commits, l.shape.steady, l.reads = 4, true, true
				}
				j.runCalmly(l)
			} else {
				j.runWithFaults(l)
			}
			j.changeHosts(machines)
		}
	})
}

// live runs a job's script, ends all its processes, and checks that no buffer is left.
func (j *job) live(script func()) error {
	j.spawn(0, func() {
		script()
		for _, k := range j.keepers {
			k.kill()
		}
	})
	if err := j.drain(); err != nil {
		return err
	}
	for _, k := range j.keepers {
		if k.memory.buffers > 0 {
			return fmt.Errorf("%v has leaked %d buffers", k, k.memory.buffers)
		}
	}
	return nil
}

func (j *job) addHost(ranks int) {
	j.hosts = append(j.hosts, host{j.newAddress(), ranks})
}

// newAddress starts a keeper at an address that may sort anywhere.
func (j *job) newAddress() string {
	return j.newKeeper(fmt.Sprintf("%c%04d", 'a'+j.IntN(26), len(j.keepers))).address
}

// changeHosts replaces the dead keepers, and sometimes changes the machines or the ranks that each has.
func (j *job) changeHosts(usual int) {
	for _, k := range j.unrelated(j.launch.roster.Addresses) {
		k.kill() // As the error has told the user to.
	}
	for i, h := range j.hosts {
		switch {
		case !j.at[h.address].dead:
			continue
		case j.oneIn(2):
			j.newKeeper(h.address)
		default:
			j.hosts[i].address = j.newAddress()
		}
		if j.oneIn(30) {
			j.tryAlone(j.hosts[i])
		}
	}
	switch i := j.IntN(len(j.hosts)); j.IntN(20) {
	case 0, 1:
		j.Shuffle(len(j.hosts), func(a, b int) { j.hosts[a], j.hosts[b] = j.hosts[b], j.hosts[a] })
	case 2:
		j.hosts[i].ranks = 1 + j.IntN(maxLocalRanks)
	case 3:
		if len(j.hosts) == 1 {
			break
		}
		if j.leavesOut {
			j.leftOut = append(j.leftOut, j.hosts[i])
		} else {
			j.at[j.hosts[i].address].kill()
		}
		j.hosts = slices.Delete(j.hosts, i, i+1)
	case 4, 5:
		if len(j.leftOut) > 0 {
			j.hosts, j.leftOut = append(j.hosts, j.leftOut[0]), j.leftOut[1:]
		} else if len(j.hosts) <= usual {
			j.addHost(1)
		}
	}
}

// tryAlone is a user who tries the job on a new machine before it takes its place.
func (j *job) tryAlone(h host) {
	all := j.hosts
	j.hosts = []host{h}
	j.runCalmly(&launch{shape: j.newShape()})
	j.hosts = all
}

// start starts the ranks of a launch.
func (j *job) start(l *launch) {
	j.launch, l.roster = l, &coordinator.Roster{}
	if j.oneIn(8) {
		l.roster.Name = fmt.Sprint("launch at ", j.now)
	}
	for _, h := range j.hosts {
		l.roster.Addresses = append(l.roster.Addresses, h.address)
		for range h.ranks {
			j.startRank(l, j.at[h.address], int32(l.roster.World))
			l.roster.World++
		}
	}
	slices.Sort(l.roster.Addresses)
	j.tracef("a launch starts on %v: calm %v, tight %v", j.hosts, l.calm, l.tight)
}

// runCalmly lets the faults end, and then demands progress.
func (j *job) runCalmly(l *launch) {
	j.calm, l.calm = true, true
	j.sleepUntil(progressTicks, func() bool { return j.processes == 0 && j.now > j.stalledUntil })
	j.liftLimits()
	j.start(l)
	if !j.sleepUntil(progressTicks, func() bool { return j.processes == 0 }) {
		var states []string
		for _, h := range j.hosts {
			states = append(states, j.at[h.address].describe())
		}
		j.failf("no progress although faults have stopped: %v; %s", j.lastWait, strings.Join(states, "; "))
	}
	j.tally["launches without faults"]++
	for _, p := range l.processes {
		p.disconnect()
	}
	j.liftLimits()
	j.calm = false
}
