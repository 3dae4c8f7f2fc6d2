package once

import (
	"slices"
	"unique"

	"rankcall/engine/control/internal/wire"
)

// RankLog is the controller's copy of one rank's [ResultCache], without the results.
//
// Invariants:
//   - It has at most one entry for each id, and at most [wire.MaxRecords] in all. The id last called is at the end.
//   - An entry outlives the process that ran it, with the status [StatusNotRun]. So the controller still knows what
//     the id meant and when it was first called.
type RankLog []Entry

// Entry is one id in a [RankLog].
type Entry struct {
	Key    unique.Handle[wire.ActionKey] // Interned, because most ranks have the same key.
	Status int32                         // The handler's status, wire.StatusRunning or StatusNotRun.
	serial uint32                        // The low bits of the serial with which this controller last asked for the id.
}

// StatusNotRun marks an id that the rank was asked for, but that its present process does not remember running.
const StatusNotRun = wire.StatusRunning - 1

// Find returns the key that the rank was given for an id.
func (l RankLog) Find(id string) (key wire.ActionKey, found bool) {
	if i := l.index(id); i >= 0 {
		return l[i].Key.Value(), true
	}
	return wire.ActionKey{}, false
}

// Joined takes the records in the introduction of a worker that has joined.
func (l *RankLog) Joined(records []wire.Record) {
	for i := range *l {
		(*l)[i].Status = StatusNotRun
	}
	for _, r := range records {
		l.put(Entry{Key: unique.Make(r.Key), Status: r.Status})
	}
}

// Asked notes that the rank is being sent a call with an id. A status that is already known stays.
func (l *RankLog) Asked(key unique.Handle[wire.ActionKey], serial uint64) {
	e := Entry{key, wire.StatusRunning, uint32(serial)}
	if i := l.index(key.Value().ID); i >= 0 && (*l)[i].Status != StatusNotRun {
		e.Status = (*l)[i].Status
	}
	l.put(e)
}

// Answered notes the rank's answer to a call with an id. The worker forgets an id that it declined, so the log does.
func (l *RankLog) Answered(a wire.Answer) {
	i := l.index(a.ID)
	if i < 0 {
		return
	}
	if a.Source == wire.SourceDeclined {
		*l = slices.Delete(*l, i, i+1)
	} else {
		(*l)[i].Status = a.Status
	}
}

// Dropped notes that the rank will not run a call, unless it has been asked for the same id again since.
func (l RankLog) Dropped(d wire.Dropped) {
	if i := l.index(d.ID); i >= 0 && l[i].serial == uint32(d.Serial) {
		l[i].Status = StatusNotRun
	}
}

// EarliestKey searches the logs of all ranks for an id, and returns the key with the earliest origin.
func EarliestKey(logs []RankLog, id string) (earliest wire.ActionKey, found bool) {
	for _, log := range logs {
		if key, has := log.Find(id); has && (!found || key.Origin.Compare(earliest.Origin) < 0) {
			earliest, found = key, true
		}
	}
	return earliest, found
}

// hasRunAny reports whether the rank's present process has run any id, or is running one.
func (l RankLog) hasRunAny() bool {
	return slices.ContainsFunc(l, func(e Entry) bool { return e.Status != StatusNotRun })
}

func (l RankLog) index(id string) int {
	for i := len(l) - 1; i >= 0; i-- {
		if l[i].Key.Value().ID == id {
			return i
		}
	}
	return -1
}

// put appends an entry. It removes the entry with the same id or, if the log is full, the oldest.
func (l *RankLog) put(e Entry) {
	if i := l.index(e.Key.Value().ID); i >= 0 {
		*l = slices.Delete(*l, i, i+1)
	} else if len(*l) == wire.MaxRecords {
		*l = slices.Delete(*l, 0, 1)
	}
	*l = append(*l, e)
}
