package mindio

import "cmp"

const (
	shortReplySize = 12
	longReplySize  = 16 + stateSize
)

// Reply is a processor's answer to a [Request].
type Reply struct {
	Status int32 // Zero is success.
	SN     uint16
	// In a long reply, Rank and State.Rank are one field on the wire, so set either. When a real processor fails
	// notify_normal, Rank is arbitrary, so take the rank of the connection instead.
	Rank int32
	// RepairStep, -1 for none, and State are only in a long reply.
	RepairStep int64
	State      State
}

// Encode returns the body, in the form that the op's [OpInfo] names.
func (r Reply) Encode(long bool) []byte {
	var b []byte
	if long {
		b = make([]byte, longReplySize)
		le.PutUint64(b[8:], uint64(r.RepairStep))
		r.State.Rank = cmp.Or(r.Rank, r.State.Rank)
		r.State.put(b[16:])
	} else {
		b = make([]byte, shortReplySize)
		le.PutUint32(b[8:], uint32(r.Rank))
	}
	le.PutUint32(b, uint32(r.Status))
	le.PutUint16(b[4:], r.SN)
	return b
}

// DecodeReply reads a reply of either form, which it tells by the length.
func DecodeReply(body []byte) (r Reply, long bool, err error) {
	switch len(body) {
	case shortReplySize:
		r.Rank = int32(le.Uint32(body[8:]))
	case longReplySize:
		long = true
		r.RepairStep = int64(le.Uint64(body[8:]))
		r.State = parseState(body[16:])
		r.Rank = r.State.Rank
	default:
		return Reply{}, false, malformed("a reply has %d or %d bytes, not %d", shortReplySize, longReplySize, len(body))
	}
	r.Status, r.SN = int32(le.Uint32(body)), le.Uint16(body[4:])
	return r, long, nil
}
