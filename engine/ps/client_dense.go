package ps

import (
	"context"
	"encoding/binary"
	"fmt"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// regions are the pieces of a dense table in the caller's memory, end to end.
type regions [][]float32

// overlap visits the parts of the regions that lie from begin to end, each with its offset from begin.
func (all regions) overlap(begin, end int, visit func(offset int, piece []float32)) {
	start := 0
	for _, region := range all {
		if from, to := max(begin, start), min(end, start+len(region)); from < to {
			visit(from-begin, region[from-start:to-start])
		}
		start += len(region)
	}
}

func (c *Client) denseTable(id uint32, all regions) (*table.Spec, error) {
	spec, err := c.tables.find(id, table.DenseKind)
	if err != nil {
		return nil, err
	}
	size := 0
	for _, region := range all {
		size += len(region)
	}
	if size != spec.Size {
		return nil, errs.Argument("table %d has %d elements, not %d", id, spec.Size, size)
	}
	return spec, nil
}

// PullDense fills the regions, which together are as long as the table.
func (c *Client) PullDense(ctx context.Context, id uint32, into ...[]float32) *Future {
	spec, err := c.denseTable(id, into)
	if err != nil {
		return failed(err)
	}
	all, stride := append(regions{}, into...), spec.Stride(len(c.servers))
	return c.sendToAll(ctx, pullDense, id, func(server int, _ *pb.PsReply, attachment []byte) error {
		if len(attachment) != 4*stride {
			return fmt.Errorf("%d bytes came for %d floats", len(attachment), stride)
		}
		all.overlap(server*stride, (server+1)*stride, func(offset int, piece []float32) { copy(fields.BytesOf(piece), attachment[4*offset:]) })
		return nil
	}, countParam(stride))
}

// PushDense is Paddle's push_dense_raw_gradient: the table's rule applies the gradient in these regions.
func (c *Client) PushDense(ctx context.Context, id uint32, gradient ...[]float32) *Future {
	return c.writeDense(ctx, pushDense, id, gradient)
}

// PushDenseParam overwrites the parameters.
func (c *Client) PushDenseParam(ctx context.Context, id uint32, values ...[]float32) *Future {
	return c.writeDense(ctx, pushDenseParam, id, values)
}

func (c *Client) writeDense(ctx context.Context, cmd command, id uint32, all regions) *Future {
	spec, err := c.denseTable(id, all)
	if err != nil {
		return failed(err)
	}
	stride, calls := spec.Stride(len(c.servers)), make([]call, len(c.servers))
	check := table.CheckDense
	if cmd == pushDense {
		check = spec.CheckGradient
	}
	for i, server := range c.servers {
		var counted []byte
		calls[i].to = server
		if cmd == pushDense {
			calls[i].body, counted = marshalRequest(c.request(cmd, id), 4+4*stride, 0)
		} else {
			calls[i].body, _ = marshalRequest(c.request(cmd, id), 0, 4+4*stride)
			counted = calls[i].body.Attachment
		}
		binary.LittleEndian.PutUint32(counted, uint32(stride))
		begin, end := spec.Span(table.Share{Server: i, Servers: len(c.servers)})
		if err := fill(fields.View[float32](counted[4:]), all, begin, end, check); err != nil {
			return failed(errs.Argument("%v", err))
		}
	}
	return c.start(ctx, cmd, id, calls)
}

// fill copies the elements from begin to end into out, and pads out with zeros. It checks each chunk right after
// copying it, while the chunk is still in the cache.
func fill(out []float32, all regions, begin, end int, check func(values []float32, offset int) error) (err error) {
	const chunkSize = 16 << 10
	all.overlap(begin, end, func(offset int, piece []float32) {
		for done := 0; done < len(piece) && err == nil; done += chunkSize {
			part := piece[done:min(done+chunkSize, len(piece))]
			copy(out[offset+done:], part)
			err = check(part, begin+offset+done)
		}
	})
	clear(out[end-begin:])
	return err
}
