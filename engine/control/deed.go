package control

import (
	"crypto/sha256"
	"fmt"

	"rankcall/engine/internal/fields"
)

// RememberedIDs is how many a worker remembers: those that it was last called with.
const RememberedIDs = 64

// deed is an action as one rank is asked for it. Without an id it has only a name.
type deed struct {
	id     string
	name   string
	digest digest
	called moment // When the id was first called, as far as anyone remembers.
	origin moment // The earliest that it may have been.
}

type digest [16]byte

func digestOf(payload []byte) digest {
	sum := sha256.Sum256(payload)
	return digest(sum[:])
}

// conflict is an error if other has this deed's id and asks for something else.
func (d deed) conflict(other deed) error {
	switch {
	case d.name != other.name:
		return fmt.Errorf("the id %q has been used for the action %q", d.id, d.name)
	case d.digest != other.digest:
		return fmt.Errorf("the id %q has been used with another payload", d.id)
	default:
		return nil
	}
}

func (d deed) append(b []byte) []byte {
	if b = appendName(appendName(b, d.name), d.id); d.id == "" {
		return b
	}
	return d.origin.append(d.called.append(append(b, d.digest[:]...)))
}

func readDeed(r *fields.Reader) deed {
	d := deed{name: readName(r), id: readName(r)}
	if d.id != "" {
		copy(d.digest[:], r.Bytes(uint64(len(d.digest))))
		d.called, d.origin = readMoment(r), readMoment(r)
	}
	return d
}

// record is what a rank has made of a deed.
type record struct {
	deed   deed
	status int32
}

// statusRunning stands for a status until there is one.
const statusRunning = -1

func (r record) append(b []byte) []byte { return le.AppendUint32(r.deed.append(b), uint32(r.status)) }

func decodeRecords(body []byte) (records []record, err error) {
	for r := (fields.Reader{Rest: body}); len(r.Rest) > 0; {
		next := record{readDeed(&r), r.Int32()}
		switch {
		case r.Err != nil:
			return nil, r.Err
		case next.deed.id == "" || next.status < statusRunning || len(records) == RememberedIDs:
			return nil, fmt.Errorf("record %d has no id, has a bad status, or is one too many", len(records))
		}
		records = append(records, next)
	}
	return records, nil
}
