package wire

import (
	"crypto/sha256"
	"fmt"

	"rankcall/engine/internal/fields"
)

// ActionKey identifies an action as one rank is asked for it. If the call has no id, only Name is set.
type ActionKey struct {
	ID     string
	Name   string
	Digest Digest // The digest of this rank's payload.
	// FirstCalled is when the id was first called, as far as anyone remembers. It orders the recent actions.
	FirstCalled Position
	// Origin is the earliest that the id may have been called. A process that first joined at or after it is
	// reported as restarted.
	Origin Position
}

// Digest is the first 128 bits of a payload's SHA-256.
type Digest [16]byte

// DigestOf hashes a payload.
func DigestOf(payload []byte) Digest {
	sum := sha256.Sum256(payload)
	return Digest(sum[:])
}

// Conflict returns an error if other, which has the same id as k, has another name or payload.
func (k ActionKey) Conflict(other ActionKey) error {
	switch {
	case k.Name != other.Name:
		return fmt.Errorf("the id %q has been used for the action %q", k.ID, k.Name)
	case k.Digest != other.Digest:
		return fmt.Errorf("the id %q has been used with another payload", k.ID)
	default:
		return nil
	}
}

func (k ActionKey) append(b []byte) []byte {
	b = appendName(appendName(b, k.Name), k.ID)
	if k.ID == "" {
		return b
	}
	return k.Origin.append(k.FirstCalled.append(append(b, k.Digest[:]...)))
}

func readActionKey(r *fields.Reader) ActionKey {
	k := ActionKey{Name: readName(r), ID: readName(r)}
	if k.ID != "" {
		copy(k.Digest[:], r.Bytes(uint64(len(k.Digest))))
		k.FirstCalled, k.Origin = readPosition(r), readPosition(r)
	}
	return k
}

// Record is what a worker tells a controller about an id that it remembers.
type Record struct {
	Key    ActionKey
	Status int32 // The handler's status, or StatusRunning.
}

// StatusRunning is the status of a record whose handler has not returned yet.
const StatusRunning = -1

// Append adds the encoded record to b.
func (r Record) Append(b []byte) []byte { return le.AppendUint32(r.Key.append(b), uint32(r.Status)) }

// DecodeRecords reads up to [MaxRecords] records that follow each other.
func DecodeRecords(body []byte) (records []Record, err error) {
	r := fields.Reader{Rest: body}
	for len(r.Rest) > 0 {
		next := Record{readActionKey(&r), r.Int32()}
		switch {
		case r.Err != nil:
			return nil, r.Err
		case next.Key.ID == "" || next.Status < StatusRunning || len(records) == MaxRecords:
			return nil, fmt.Errorf("record %d has no id, has a bad status, or is one too many", len(records))
		}
		records = append(records, next)
	}
	return records, nil
}
