package ps

import (
	"encoding/binary"
	"fmt"
	"maps"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// keyed is a sparse or a geo table.
type keyed interface {
	Pull(keys []uint64, out []float32) error
	Push(keys []uint64, pushed []float32) error
}

// tableOf returns the table that a request names. It fails if kinds are given and the table has none of them.
func tableOf[T any](s *Server, r request, kinds ...table.Kind) (t T, spec *table.Spec, err error) {
	if spec, err = s.specs.find(r.GetTable(), kinds...); err == nil {
		t, _ = s.tables[spec.ID].(T)
	}
	return t, spec, err
}

// selectedTables returns the table that a request names, or all tables. Barrier tables have no content, and are left
// out.
func (s *Server) selectedTables(r request) (map[uint32]table.Table, error) {
	if r.isForAllTables() {
		return s.tables, nil
	}
	_, err := s.specs.find(r.GetTable())
	tables := maps.Clone(s.tables)
	maps.DeleteFunc(tables, func(id uint32, _ table.Table) bool { return id != r.GetTable() })
	return tables, err
}

func (r request) isForAllTables() bool {
	c := command(r.GetCommand())
	return c == saveAll || c == loadAll || c == clearAll || r.GetTable() == AllTables && c.method() == ownMethod
}

func (s *Server) pullDense(r request) (*brpc.Body, error) {
	t, _, err := tableOf[*table.Dense](s, r, table.DenseKind)
	if err != nil {
		return nil, err
	}
	count, err := parseCount(r.PsRequest)
	if err != nil {
		return nil, err
	}
	if err := t.CheckStride(count); err != nil {
		return nil, err
	}
	reply, err := s.withAttachment(4 * count)
	if err == nil {
		t.Pull(fields.View[float32](reply.Attachment))
	}
	return reply, err
}

func (s *Server) pushDense(r request) (*brpc.Body, error) {
	return done(s.writeDense(r, r.Data, func(t *table.Dense, gradient []float32) error {
		if !s.specs.specs[r.GetTable()].Synchronous() {
			return t.Push(gradient)
		}
		return s.barriers.addToStep(r.GetClient(), r.call.Caller, func() error { return t.Push(gradient) })
	}))
}

func (s *Server) pushDenseParam(r request) (*brpc.Body, error) {
	return done(s.writeDense(r, r.attachment, (*table.Dense).Set))
}

func (s *Server) writeDense(r request, bytes []byte, write func(*table.Dense, []float32) error) error {
	t, _, err := tableOf[*table.Dense](s, r, table.DenseKind)
	if err != nil {
		return err
	}
	values, err := parseCounted(bytes)
	if err != nil {
		return err
	}
	return write(t, values)
}

func (s *Server) pullSparse(r request) (*brpc.Body, error) {
	t, spec, err := tableOf[keyed](s, r, table.SparseKind, table.GeoKind)
	if err != nil {
		return nil, err
	}
	count, err := parseCount(r.PsRequest)
	if err != nil {
		return nil, err
	}
	// A flag, the keys, and how often each was asked for. Only the keys matter.
	if size := 1 + count*(8+4); size != len(r.attachment) {
		return nil, fmt.Errorf("%d keys take %d bytes, and there are %d", count, size, len(r.attachment))
	}
	reply, err := s.withAttachment(4 * count * spec.PullWidth)
	if err != nil {
		return nil, err
	}
	return reply, t.Pull(fields.View[uint64](r.attachment[1:1+8*count]), fields.View[float32](reply.Attachment))
}

func (s *Server) pushSparse(r request) (*brpc.Body, error) {
	t, spec, err := tableOf[keyed](s, r, table.SparseKind, table.GeoKind)
	if err != nil {
		return nil, err
	}
	return done(writeRows(r, spec, t.Push))
}

func (s *Server) pushSparseParam(r request) (*brpc.Body, error) {
	t, spec, err := tableOf[*table.Geo](s, r, table.GeoKind)
	if err != nil {
		return nil, err
	}
	return done(writeRows(r, spec, t.Set))
}

func writeRows(r request, spec *table.Spec, write func([]uint64, []float32) error) error {
	count, err := parseCount(r.PsRequest)
	if len(r.Data) == 0 && len(r.Params) == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	keys, values, err := parseRows(r.Data, count, spec.PushWidth)
	if err != nil {
		return err
	}
	return write(keys, values)
}

func (s *Server) pushGlobalStep(r request) (*brpc.Body, error) {
	t, _, err := tableOf[*table.Step](s, r, table.StepKind)
	if err != nil {
		return nil, err
	}
	data := fields.Reader{Rest: r.Data}
	count, steps := data.Uint32(), data.Int64()
	if count != 1 || data.Err != nil || len(data.Rest) > 0 || steps < 0 {
		return nil, fmt.Errorf("the data is %.24x, and must be the count 1 and steps that are not negative", r.Data)
	}
	return done(t.Push(steps))
}

// shrink does nothing to a table that is not sparse, as in Paddle.
func (s *Server) shrink(r request) (*brpc.Body, error) {
	t, _, err := tableOf[*table.Sparse](s, r)
	if t != nil {
		t.Shrink()
	}
	return done(err)
}

func (s *Server) tableStat(r request) (*brpc.Body, error) {
	t, _, err := tableOf[table.Table](s, r)
	if err != nil {
		return nil, err
	}
	var counts [2]int64
	if t != nil {
		counts[0], counts[1] = t.Stat()
	}
	data, _ := binary.Append(nil, binary.LittleEndian, counts[:])
	return marshalReply(&pb.PsReply{Data: data}, 0), nil
}
