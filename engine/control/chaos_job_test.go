package control

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"rankcall/engine/control/internal/once"
	"rankcall/engine/control/internal/wire"
)

const (
	chaosHeartbeatTimeout = time.Second
	// recoveryLimit is how long a job has to become whole once the faults have stopped.
	recoveryLimit = 2 * time.Minute
)

type chaosTally map[string]int

// chaos is one simulated job: some addresses with a controller at each, and the ranks.
type chaos struct {
	now      time.Duration
	schedule schedule
	rand     *rand.Rand
	tally    chaosTally
	trace    func(string) // May be nil.

	config      ControllerConfig
	controllers []*chaosController // By address. A dead one stays until it is replaced.
	ranks       []chaosRank
	terms       map[string]wire.Term // Of all controllers that have taken command.
	// misordered is true once a wrong clock has given a controller an older term than one before it.
	misordered bool
	newestTerm wire.Term
	calls      map[once.CallKey]*chaosCall
	script

	actionsLeft int           // Until the faults stop.
	faultsEndAt time.Duration // They stop then too, in case they keep the job from acting.
	faultGap    time.Duration
	lastFault   time.Duration
	recovered   bool
}

func newChaos(seed uint64, tally chaosTally, trace func(string)) *chaos {
	c := &chaos{rand: rand.New(rand.NewPCG(seed, 0)), tally: tally, trace: trace, terms: map[string]wire.Term{}, actionsLeft: 200, faultsEndAt: time.Minute}
	c.calls = map[once.CallKey]*chaosCall{}
	config := ControllerConfig{WorldSize: 1 + c.rand.IntN(8), HeartbeatTimeout: chaosHeartbeatTimeout}
	c.faultGap = c.between(100*time.Millisecond, time.Second)
	c.controllers = make([]*chaosController, 1+c.rand.IntN(3))
	if seed&hugeSeed != 0 {
		config.WorldSize, c.actionsLeft, c.faultsEndAt, c.faultGap = hugeWorld, 6, 3*time.Second, time.Second/2
		c.controllers = make([]*chaosController, 2)
	} else if c.chance(0.05) {
		config.WorldSize = 40
	}
	c.config, _ = config.checked()
	c.ranks = make([]chaosRank, config.WorldSize)
	return c
}

// violation is what a broken promise panics with.
type violation string

func (c *chaos) check(holds bool, format string, args ...any) {
	if !holds {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func (c *chaos) run() (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("at %v: %s", c.now, cause)
		default:
			err = fmt.Errorf("at %v: %v\n%s", c.now, cause, debug.Stack())
		}
	}()
	for address := range c.controllers {
		c.startController(address)
	}
	for rank := range int32(len(c.ranks)) {
		c.ranks[rank].cutUntil = make([]time.Duration, len(c.controllers))
		c.startWorker(rank)
	}
	c.after(c.faultGap, c.keepInjecting)
	for !c.recovered {
		next := heap.Pop(&c.schedule).(scheduled)
		c.now = next.at
		next.do()
		c.check(c.now < c.lastFault+recoveryLimit, "the job has not recovered")
	}
	return nil
}

func (c *chaos) log(format string, args ...any) {
	if c.trace != nil {
		c.trace(fmt.Sprintf("%12.6f ", c.now.Seconds()) + fmt.Sprintf(format, args...))
	}
}

func (c *chaos) chance(p float64) bool { return c.rand.Float64() < p }

func (c *chaos) between(low, high time.Duration) time.Duration {
	return low + time.Duration(c.rand.Int64N(int64(high-low)))
}

func (c *chaos) after(d time.Duration, do func()) {
	c.schedule.made++
	heap.Push(&c.schedule, scheduled{c.now + d, c.schedule.made, do})
}

type scheduled struct {
	at    time.Duration
	order uint64
	do    func()
}

// schedule is a heap of what is to happen.
type schedule struct {
	due  []scheduled
	made uint64
}

func (a *schedule) Len() int        { return len(a.due) }
func (a *schedule) Swap(i, run int) { a.due[i], a.due[run] = a.due[run], a.due[i] }
func (a *schedule) Push(x any)      { a.due = append(a.due, x.(scheduled)) }

func (a *schedule) Less(i, run int) bool {
	x, y := &a.due[i], &a.due[run]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *schedule) Pop() any {
	last := a.due[len(a.due)-1]
	a.due = a.due[:len(a.due)-1]
	return last
}

// process is what a controller and a worker share: it can be stopped for a time, and killed.
type process struct {
	*chaos
	name         string
	dead         bool
	stoppedUntil time.Duration
	sockets      map[*chaosSocket]int // With the order in which they were opened.
	opened       int
}

func (c *chaos) newProcess(kind string, number int) process {
	return process{chaos: c, name: fmt.Sprintf("%s%d-%08x", kind, number, c.rand.Uint32()), sockets: map[*chaosSocket]int{}}
}

// timer waits for the process to be running too.
func (p *process) timer(d time.Duration, do func()) {
	p.after(d, func() {
		switch {
		case p.dead:
		case p.now < p.stoppedUntil:
			p.timer(p.stoppedUntil-p.now, do)
		default:
			do()
		}
	})
}
