package local

import (
	"encoding/json"
	"errors"
	"net/netip"
	"time"

	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/machine"
	"rankcall/engine/snapshot/internal/shm"
)

// Op says what a request asks for.
type Op string

const (
	// Anyone may ask these. The answer to Newest, as to Hold, comes with a connection that is the hold.
	OpStatus Op = "status"
	OpStop   Op = "stop"
	OpNewest Op = "newest"
	// A keeper that is starting or lacks memory asks these of the other keepers of its user.
	OpAdopt Op = "adopt"
	OpYield Op = "yield"
	// A rank asks these. Commit and Abort get no answer.
	OpJoin    Op = "join"
	OpBegin   Op = "begin"
	OpReserve Op = "reserve"
	OpCommit  Op = "commit"
	OpAbort   Op = "abort"
	OpHold    Op = "hold"
	OpFinish  Op = "finish"
	// A reader asks these, on the connection of its hold.
	OpWait   Op = "wait"
	OpPieces Op = "pieces"
	OpRead   Op = "read"
	OpLocate Op = "locate"
)

// Request is a message to a keeper. Its op says which fields it uses.
type Request struct {
	Version int    `json:"version"`
	ID      uint64 `json:"id,omitempty"` // The answer repeats it. It is zero if none is wanted.
	Op      Op     `json:"op"`

	Roster  *coordinator.Roster `json:"roster,omitempty"`
	Rank    int32               `json:"rank,omitempty"`
	Step    int64               `json:"step,omitempty"`
	Force   bool                `json:"force,omitempty"`
	Discard bool                `json:"discard,omitempty"`

	Catalog *layout.Catalog `json:"catalog,omitempty"` // Only if it has changed.
	Sizes   []int64         `json:"sizes,omitempty"`
	Mapped  []uint64        `json:"mapped,omitempty"` // The buffers that the rank has mapped.

	Name string `json:"name,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Source is the first of the piece's sources to try. A reader moves on from one that gave it bad bytes.
	Source int `json:"source,omitempty"`

	Settings json.RawMessage `json:"settings,omitempty"`
	// Wanted is the address that the asker must listen on. Without it, the asker wants Size bytes of memory.
	Wanted netip.AddrPort `json:"wanted,omitzero"`
	// Cgroup is the asker's, if only memory that is freed there helps it.
	Cgroup string `json:"cgroup,omitempty"`
}

// Answer is a keeper's message. Any number that only say what is awaited may come before the last.
type Answer struct {
	ID      uint64   `json:"id"`
	Waiting string   `json:"waiting,omitempty"`
	Failure *Failure `json:"failure,omitempty"`

	Status   json.RawMessage `json:"status,omitempty"`
	Ranks    []int32         `json:"ranks,omitempty"` // Of the machine.
	Recorded bool            `json:"recorded,omitempty"`
	// AskAgain is how soon a keeper would yield, if it gets no ranks meanwhile.
	AskAgain time.Duration `json:"ask_again,omitempty"`

	// Buffer comes with its file, of this length, unless the rank has it mapped. It is zero if nothing need be copied.
	Buffer uint64   `json:"buffer,omitempty"`
	Length int64    `json:"length,omitempty"`
	Freed  []uint64 `json:"freed,omitempty"` // Of those that the rank has mapped.

	Step  int64    `json:"step,omitempty"`
	World int      `json:"world,omitempty"`
	Names []string `json:"names,omitempty"`
	Sizes []int64  `json:"sizes,omitempty"`

	// A piece that is read comes with a file for each extent or, if Streamed, with a connection that has its bytes.
	Source   int      `json:"source,omitempty"`
	Checksum uint32   `json:"checksum,omitempty"`
	Extents  []Extent `json:"extents,omitempty"`
	Streamed bool     `json:"streamed,omitempty"`

	// The locations of a rank's pieces come with a file for each of these buffers.
	Locations []Location `json:"locations,omitempty"`
	Buffers   []uint64   `json:"buffers,omitempty"`
}

// Location is where a piece is in the buffers of the reader's own machine.
type Location struct {
	Name     string   `json:"name"`
	Size     int64    `json:"size"`
	Checksum uint32   `json:"checksum"`
	Extents  []Extent `json:"extents"`
}

// BlockSize is how much of a streamed piece follows each answer on its connection. An answer with a failure is the last.
const BlockSize = 4 << 20

type Extent struct {
	Buffer uint64 `json:"buffer,omitempty"` // Only in a location.
	At     int64  `json:"at"`
	Size   int64  `json:"size"`
}

var ErrNoKeeper = errors.New("no keeper")

// kinds has the errors that keep their identity on the way to a rank. New ones go at the end.
var kinds = []error{errs.ErrState, errs.ErrArgument, ErrNoKeeper, machine.ErrEmpty, machine.ErrLost, machine.ErrRunEnded, shm.ErrMemory}

// Failure is an error on the wire.
type Failure struct {
	Kind int    `json:"kind"` // Its place in kinds, or -1.
	Text string `json:"text"`
}

func FailureOf(err error) *Failure {
	f := &Failure{-1, errs.Reason(err)}
	for kind := range kinds {
		if errors.Is(err, kinds[kind]) {
			f.Kind = kind
		}
	}
	return f
}

// Err returns the error with its kind and its text.
func (f *Failure) Err() error {
	switch {
	case f.Kind < 0 || f.Kind >= len(kinds):
		return errors.New(f.Text)
	case kinds[f.Kind] == errs.ErrArgument:
		return errs.Argument("%s", f.Text)
	default:
		return errs.OfKind(kinds[f.Kind], f.Text)
	}
}
