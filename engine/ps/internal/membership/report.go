// Package membership decides whether the servers of a job hold one and the same model. It does no I/O.
//
// A server that has just started cannot tell whether it begins a job or replaces a server that has died. So its tables
// are [Unconfirmed], and serve nobody, until a client has collected a [Report] from every server and has sent it the
// [Verdict] of [Decide]. For Paddle's client, which knows none of this, the server does that itself.
//
// The invariant is that tables which are [Held], on servers that have the same job, are shares of one model. A load or
// a clear keeps it by marking the table on every server before it changes the table on any.
package membership

import (
	"strings"
)

// State says whether a server's share of a table may be used.
type State uint8

const (
	Unconfirmed State = iota // Nobody has yet compared the server with the others.
	Held
	Lost // Only a load or a clear makes it Held again.
)

// Origin names what a share is exactly equal to.
type Origin string

const (
	Changed Origin = "" // It equals nothing that is known.
	Initial Origin = "initial values"

	savePrefix = "save "
	// unknownSave is the origin of a share that needed none of its save's files. It matches any save.
	unknownSave Origin = savePrefix
	// unnamedSave is the origin of a save that has no id, as Paddle's have none.
	unnamedSave Origin = savePrefix + "unnamed"
)

// OfSave is the origin of a share that equals its part of a save. id is what saves.Saved.Origin returns.
func OfSave(id string) Origin { return Origin(savePrefix + id) }

func (o Origin) isSave() bool { return strings.HasPrefix(string(o), savePrefix) }

// sameSave reports whether both are known to be one save.
func sameSave(a, b Origin) bool { return a == b && a.isSave() && a != unknownSave && a != unnamedSave }

// mayStartWith reports whether servers that start with these two origins begin one model.
func mayStartWith(a, b Origin) bool {
	return a == b || a.isSave() && b.isSave() && (a == unknownSave || b == unknownSave)
}

// Table is what a server says about its share of a table.
type Table struct {
	State  State  `json:"state"`
	Start  Origin `json:"start"` // What the share was when the server started.
	Origin Origin `json:"origin"`
	// Replaced says that a client has loaded or cleared the table since the server started.
	Replaced bool `json:"replaced"`
}

// Report is what a server says about itself.
type Report struct {
	// Incarnation is random, and differs in each life of a server. It is never zero.
	Incarnation uint64 `json:"incarnation"`
	Index       int    `json:"index"`
	Servers     int    `json:"servers"`
	// Job is the same on servers that work together, through restarts and loads. It is empty until the first verdict.
	Job string `json:"job"`
	// Settings describes every table. Tables has only those that have content.
	Settings map[uint32]string `json:"settings"`
	Tables   map[uint32]Table  `json:"tables"`
}

// NoteWrite records, in a client's copy of a report, that the client has changed a table since.
func (r *Report) NoteWrite(id uint32) {
	if t, found := r.Tables[id]; found && t.Origin != Changed {
		t.Origin = Changed
		r.Tables[id] = t
	}
}

// Continues reports whether a client that last knew the server as earlier may go on using it. That is false if the
// server has restarted and now serves a new model, which other clients have begun to train.
func (r *Report) Continues(earlier *Report) bool {
	for id, t := range r.Tables {
		if t.State == Held && r.lacksStateOf(earlier, id) {
			return false
		}
	}
	return true
}

// lacksStateOf reports whether the server has restarted since an earlier report, which may be nil, and has not been
// given back that state of a table, nor deliberately another.
func (r *Report) lacksStateOf(earlier *Report, id uint32) bool {
	t := r.Tables[id]
	return earlier != nil && earlier.Incarnation != r.Incarnation && !t.Replaced && !sameSave(t.Start, earlier.Tables[id].Origin)
}
