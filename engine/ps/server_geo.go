package ps

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
	"rankcall/engine/transport"
)

// geoReplies has the keys that geo pulls have been sent, until a later pull shows whether they arrived.
type geoReplies struct {
	mu          sync.Mutex
	unconfirmed map[geoReader]map[uint64]struct{}
}

type geoReader struct {
	table   uint32
	trainer int32
}

// take returns up to limit keys that a trainer has not seen. These include the keys of its pulls that have failed.
func (g *geoReplies) take(t *table.Geo, r request, limit int) ([]uint64, error) {
	reader := geoReader{r.GetTable(), r.GetClient()}
	g.mu.Lock()
	defer g.mu.Unlock()
	sent := g.unconfirmed[reader]
	if r.GetEarlierFailed() && len(sent) > 0 {
		t.RestoreUnseen(int(reader.trainer), slices.Collect(maps.Keys(sent)))
	}
	keys, err := t.TakeUnseen(int(reader.trainer), limit)
	if err != nil || !r.call.Caller.Ours() {
		return keys, err
	}
	if sent == nil || !r.GetEarlierUnanswered() {
		sent = make(map[uint64]struct{}, len(keys))
		g.unconfirmed[reader] = sent
	}
	for _, key := range keys {
		sent[key] = struct{}{}
	}
	return keys, nil
}

// pullGeoParam leaves for the next call the rows that do not fit. The client does not choose the size of this reply,
// so it stays within brpc's own default too.
func (s *Server) pullGeoParam(r request) (*brpc.Body, error) {
	t, spec, err := tableOf[*table.Geo](s, r, table.GeoKind)
	if err != nil {
		return nil, err
	}
	room, rowSize := min(s.settings.MaxBodySize, transport.DefaultMaxBodySize)-envelopeSize-4, 8+4*spec.PullWidth
	keys, err := s.geoReplies.take(t, r, max(1, room/rowSize))
	if err != nil {
		return nil, err
	}
	reply := marshalReply(new(pb.PsReply), 4+len(keys)*rowSize)
	binary.LittleEndian.PutUint32(reply.Attachment, uint32(len(keys)))
	keysOut, valuesOut := splitRows(reply.Attachment[4:], len(keys))
	copy(keysOut, keys)
	return reply, t.Pull(keys, valuesOut)
}
