package simulation

import (
	"slices"

	"rankcall/engine/snapshot/internal/parity"
)

// mishap reports that a fault with these odds happens.
func (j *job) mishap(odds int) bool { return !j.calm && j.oneIn(odds) }

// delay is the time that a message or some work takes. Now and then it is long.
func (j *job) delay() int {
	if j.mishap(150) {
		return j.lasting(60) - j.now
	}
	return j.IntN(3)
}

// lasting returns the tick at which a fault ends.
func (j *job) lasting(most int) int {
	end := j.now + j.IntN(most)
	j.stalledUntil = max(j.stalledUntil, end)
	return end
}

// mayPause lets others run at some of the places where they could.
func (j *job) mayPause() {
	if j.oneIn(4) {
		j.sleep(j.delay())
	}
}

// runWithFaults is a launch that ends in a failure, at any moment from its start.
func (j *job) runWithFaults(l *launch) {
	j.start(l)
	for range j.IntN(4) {
		j.after(j.IntN(60), func() {
			if j.launch == l && !j.calm {
				j.disturb(l)
			}
		})
	}
	resumed := func() bool {
		r := l.processes[0].run
		return r != nil && r.resumes && (r.from == nil || r.recovered == r.roster.World)
	}
	switch j.IntN(8) {
	case 0:
		j.sleep(j.IntN(25))
	case 1, 2:
		j.sleepUntil(100, func() bool { return j.rebuilding > 0 || resumed() })
		j.sleep(j.IntN(8))
	default:
		j.sleepUntil(100, resumed)
		j.sleep(j.IntN(50))
	}
	for range 1 + j.IntN(8)/7 {
		j.strike(l)
		j.sleep(j.IntN(10))
	}
	if k := j.anyKeeper(); j.oneIn(4) && k.core.Missing() != "" {
		j.tally["runs ended for a missing keeper"]++
		k.started.gaveUp = true
		k.core.GiveUpMissing()
		k.changed()
		j.sleep(j.IntN(10))
	}
	if l.reads {
		j.startProgram()
		j.sleep(j.IntN(30))
	}
	// The launcher ends the ranks that are left. Some take long to go, and meet the next launch.
	for _, p := range l.processes {
		if j.oneIn(12) {
			j.after(j.lasting(40)-j.now, p.disconnect)
		} else {
			j.after(j.IntN(2), p.disconnect)
		}
	}
	j.sleep(1)
	j.liftLimits()
}

func (j *job) anyKeeper() *keeper { return j.at[pick(&j.scheduler, j.hosts...).address] }

// strike kills a rank, a keeper or a machine.
func (j *job) strike(l *launch) {
	if j.oneIn(2) {
		j.tally["deaths of a rank"]++
		pick(&j.scheduler, l.processes...).disconnect()
		return
	}
	k := j.anyKeeper()
	if j.rebuilding > 0 {
		j.tally["deaths of a keeper or machine during a rebuild"]++
	}
	if k.address == l.roster.Addresses[0] && len(j.hosts) > 1 {
		j.tally["deaths of the controller's keeper or machine"]++
	}
	k.kill()
	if j.oneIn(2) {
		j.tally["deaths of a keeper"]++
		return
	}
	j.tally["deaths of a machine"]++
	for _, p := range l.processes {
		if p.keeper == k {
			p.disconnect()
		}
	}
}

// disturb causes a fault that need not end the run.
func (j *job) disturb(l *launch) {
	k := j.anyKeeper()
	switch j.IntN(8) {
	case 0:
		if c := j.at[l.roster.Addresses[0]].controller; c != nil {
			j.tally["deaths of the controller alone"]++
			c.crash()
		}
	case 1, 2:
		if c := k.controller; c != nil && c.self > 0 {
			j.tally["second controllers"]++
			c.rivalUntil = j.lasting(80)
		}
	case 3:
		j.tally["keepers cut off from the controller"]++
		k.silentUntil = j.lasting(60)
		j.startProgram()
		j.after(cutOffTicks, k.decideCutOff)
	case 4:
		j.flipBit(k)
	case 5:
		k.limit(k.memory.used + 1 + j.Int64N(600))
	case 6:
		j.startProgram()
	case 7:
		if p := pick(&j.scheduler, l.processes...); p.run == nil && !p.gone {
			j.tally["ranks started twice"]++
			j.startRank(l, pick(&j.scheduler, p.keeper, k), p.rank)
			j.after(j.lasting(100)-j.now, l.processes[len(l.processes)-1].disconnect)
		}
	}
}

// flipBit damages the data or parity that a keeper has of the newest generation.
func (j *job) flipBit(k *keeper) {
	if j.newest == nil || j.newest.everStored() < len(j.newest.run.writers) { // Or else the damage would go into the parity.
		return
	}
	r := parity.Range{Generation: j.newest.id(), Role: j.newest.copies[k].role, Parity: j.oneIn(3), Offset: j.Int64N(200), Size: 1}
	if extents, release, err := k.core.Open(r); err == nil {
		j.tracef("a bit flips in %+v", r)
		j.tally["flipped bits"]++
		j.newest.flips++
		extents[0].Bytes()[0] ^= 1 << j.IntN(8)
		release()
	}
}

func (k *keeper) limit(bytes int64) {
	k.job.tracef("%v may have %d bytes, and has %d", k, bytes, k.memory.used)
	k.memory.limit = bytes
	if k.formed != nil {
		k.formed.squeezed = true
	}
}

// limitToTwoGenerations leaves a keeper too little for a third generation like its last.
func (k *keeper) limitToTwoGenerations() {
	var size int64
	for _, need := range k.needs {
		size += need
	}
	if k.memory.used <= 2*size {
		k.limit(2*size + size/2)
	}
}

func (j *job) liftLimits() {
	for _, h := range slices.Concat(j.hosts, j.leftOut) {
		j.at[h.address].memory.limit = 0
	}
}
