package simulation

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
)

// horizon bounds every delay, in ticks. A message or a step of work takes a few ticks.
const horizon = 256

// scheduler runs events and actors one at a time, in an order that follows from the seed alone. Whatever runs has the
// lock of every keeper, and releases it by sleeping.
type scheduler struct {
	*rand.Rand
	trace func(line string) // May be nil.

	now     int
	events  [horizon][]func() // By tick, modulo the horizon.
	pending int
	current *actor // Nil while a plain event runs.
	actors  int    // How many have not returned.
	idle    []*coroutine
}

// actor is a function that can sleep.
type actor struct {
	resume  func()
	suspend func(struct{}) bool
	parked  bool
}

// coroutine runs one actor after another, because a new stack for each would take most of the time.
type coroutine struct {
	body    func()
	next    func() (struct{}, bool)
	stop    func()
	suspend func(struct{}) bool
}

// failure is the panic of a check that has failed.
type failure struct{ error }

func (s *scheduler) failf(format string, args ...any) {
	panic(failure{fmt.Errorf("at tick %d: %s", s.now, fmt.Sprintf(format, args...))})
}

func asFailure(panicked any) failure {
	if f, ok := panicked.(failure); ok {
		return f
	}
	return failure{fmt.Errorf("%s\npanic: %v", debug.Stack(), panicked)}
}

func (s *scheduler) tracef(format string, args ...any) {
	if s.trace != nil {
		s.trace(fmt.Sprintf("%6d %s", s.now, fmt.Sprintf(format, args...)))
	}
}

func (s *scheduler) oneIn(n int) bool { return s.IntN(n) == 0 }

func pick[T any](s *scheduler, from ...T) T { return from[s.IntN(len(from))] }

func (s *scheduler) after(ticks int, event func()) {
	slot := &s.events[(s.now+min(ticks, horizon-1))%horizon]
	*slot = append(*slot, event)
	s.pending++
}

// drain runs until nothing is left to happen, and returns the first failure.
func (s *scheduler) drain() (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = asFailure(panicked)
		}
		for _, c := range s.idle {
			c.stop()
		}
	}()
	for ; s.pending > 0; s.now++ {
		slot := &s.events[s.now%horizon]
		for i := 0; i < len(*slot); i++ {
			s.pending--
			(*slot)[i]()
		}
		clear(*slot)
		*slot = (*slot)[:0]
	}
	if s.actors > 0 {
		s.failf("%d calls never returned", s.actors)
	}
	return nil
}

func (s *scheduler) spawn(ticks int, body func()) *actor {
	var c *coroutine
	if last := len(s.idle) - 1; last >= 0 {
		c, s.idle = s.idle[last], s.idle[:last]
	} else {
		c = s.newCoroutine()
	}
	a := &actor{}
	c.body = func() { a.suspend = c.suspend; body() }
	a.resume = func() {
		s.current = a
		c.next()
		s.current = nil
	}
	s.actors++
	s.after(ticks, a.resume)
	return a
}

func (s *scheduler) newCoroutine() *coroutine {
	c := &coroutine{}
	c.next, c.stop = iter.Pull(func(suspend func(struct{}) bool) {
		defer func() {
			if panicked := recover(); panicked != nil {
				panic(asFailure(panicked)) // The stack is lost once the panic leaves the coroutine.
			}
		}()
		c.suspend = suspend
		for more := true; more; more = suspend(struct{}{}) {
			c.body()
			s.actors--
			s.idle = append(s.idle, c)
		}
	})
	return c
}

func (s *scheduler) sleep(ticks int) {
	s.after(ticks, s.current.resume)
	s.current.suspend(struct{}{})
}

// sleepUntil polls a condition for at most so many ticks, and returns it.
func (s *scheduler) sleepUntil(ticks int, done func() bool) bool {
	for deadline := s.now + ticks; !done() && s.now < deadline; {
		s.sleep(2)
	}
	return done()
}

// park sleeps until the actor is woken.
func (s *scheduler) park() {
	s.current.parked = true
	s.current.suspend(struct{}{})
}

func (s *scheduler) wake(a *actor) {
	if a.parked {
		a.parked = false
		s.after(s.IntN(2), a.resume)
	}
}
