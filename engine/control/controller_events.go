package control

import "strconv"

// EventKind says what happened.
type EventKind int32

const (
	EventJoined     EventKind = iota + 1 // A rank joined for the first time.
	EventLost                            // A rank is dead or cut off. Text says why.
	EventReturned                        // A lost rank joined again.
	EventFault                           // A rank raised a fault. Text is what the rank said.
	EventStalled                         // Ranks are furthest behind, at Step and in the phase Text, and not moving.
	EventDropped                         // Count older events were dropped, because nobody took them.
	EventSuperseded                      // A newer controller has taken command, as Rank has shown. No event follows.
	EventOverdue                         // Ranks are furthest behind, at Step, and far slower than usual. Text says for how long.
	EventStraggler                       // The others have been waiting for Rank, up to Step. Text has its host and its slowdown.
)

var eventNames = [...]string{
	"joined", "lost", "returned", "fault", "stalled", "dropped", "superseded", "overdue", "straggler",
}

func (k EventKind) String() string {
	if k < EventJoined || k > EventStraggler {
		return strconv.Itoa(int(k))
	}
	return eventNames[k-EventJoined]
}

// Event is a change in the world. Its kind says which fields it uses.
//
// If a phase's own limit has passed, the Ranks of EventStalled are those in such a phase, and Text is a sentence
// with the phase and its limit.
type Event struct {
	Kind  EventKind
	Rank  int32 // -1 for EventStalled, EventOverdue and EventDropped.
	Text  string
	Ranks []int32
	Step  int64
	Count int
}

// eventSize is roughly the size of an Event in memory, without what it points to.
const eventSize = 64

func (e *Event) size() int { return eventSize + len(e.Text) + 4*len(e.Ranks) }

// eventQueue holds the events that nobody has taken yet.
//
// Invariant: room is never negative. To keep it so, the oldest events are dropped, and the next take reports how many.
type eventQueue struct {
	events  []Event
	room    int    // How many more bytes of events fit.
	dropped int    // How many events were dropped since the last take.
	pushed  uint64 // How many events were ever pushed.
}

// newEventQueue has room for four events of each rank, and 1 MiB more.
func newEventQueue(worldSize int) eventQueue { return eventQueue{room: 1<<20 + 4*eventSize*worldSize} }

func (q *eventQueue) push(e Event) {
	q.pushed++
	q.events = append(q.events, e)
	q.room -= e.size()
	for q.room < 0 {
		q.pop()
		q.dropped++
	}
}

func (q *eventQueue) pop() Event {
	e := q.events[0]
	q.events[0], q.events = Event{}, q.events[1:]
	q.room += e.size()
	return e
}

func (q *eventQueue) empty() bool { return len(q.events) == 0 && q.dropped == 0 }

func (q *eventQueue) take() (e Event, ok bool) {
	switch {
	case q.dropped > 0:
		e, q.dropped = Event{Kind: EventDropped, Rank: -1, Count: q.dropped}, 0
		return e, true
	case len(q.events) > 0:
		return q.pop(), true
	default:
		return Event{}, false
	}
}
