package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"encoding/json"
	"slices"
	"unsafe"

	"rankcall/engine/ps"
)

// psCall is a call of the client, whatever the type of its result.
type psCall struct {
	done <-chan struct{}
	wait func() (result, error)
	// refused is the error of a call that could not be started.
	refused error
}

func plainCall(f *ps.Future) psCall {
	read := result{onRead: func() { _ = f.Wait() }}
	return psCall{f.Done(), func() (result, error) { return read, f.Peek() }, f.Refused()}
}

func resultCall[T any](r *ps.Result[T], encode func(T) []byte) psCall {
	return psCall{r.Done(), func() (result, error) {
		value, err := r.Wait()
		if err != nil {
			return result{}, err
		}
		return result{data: encode(value)}, nil
	}, r.Refused()}
}

//export rc_go_ps_client_perform
func rc_go_ps_client_perform(object C.rc_object, wait *C.rc_wait, request *C.rc_ps_work, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := psClientOf(object)
		switch request.op {
		case C.RC_PS_DRAIN:
			return c.perform(wait, onGoroutine(c.client.Drain))
		case C.RC_PS_FINALIZE:
			return c.perform(wait, onGoroutine(func(ctx context.Context) error {
				defer c.closeClient()
				return c.client.Drain(ctx)
			}))
		}
		var call psCall
		start := withContext(func(ctx context.Context, end func(any, error)) error {
			call = c.begin(ctx, request)
			if call.refused == nil {
				go func() { end(call.wait()) }()
			}
			return call.refused
		})
		if request.op != C.RC_PS_PULL_DENSE && request.op != C.RC_PS_PULL_SPARSE {
			return c.perform(wait, start)
		}
		return c.performInto(wait, func(end func(any, error)) (func(error), error) {
			stop, err := start(end)
			return func(cause error) {
				stop(cause)
				<-call.done // This is short: at most, a reply that has come is still being copied.
			}, err
		})
	})
}

// begin reads the arguments that the op has, and starts it.
func (c *psClient) begin(ctx context.Context, request *C.rc_ps_work) psCall {
	var r reader
	var regions [][]float32
	var keys []uint64
	var values []float32
	var data []byte
	switch request.op {
	case C.RC_PS_PULL_DENSE, C.RC_PS_PUSH_DENSE, C.RC_PS_PUSH_DENSE_PARAM:
		regions = r.psRegions(request.items, request.count)
	case C.RC_PS_PULL_SPARSE, C.RC_PS_PUSH_SPARSE, C.RC_PS_PUSH_SPARSE_PARTIAL, C.RC_PS_PUSH_SPARSE_PARAM:
		keys, values = r.psRows(request.rows)
	case C.RC_PS_SEND_TO_CLIENT:
		data = r.borrow(request.items, request.count, "the data")
	case C.RC_PS_SAVE, C.RC_PS_LOAD, C.RC_PS_MERGE, C.RC_PS_RECV_AND_SAVE_TABLE:
		if request.path == nil {
			r.fail(badArgument("the path is NULL"))
		}
	}
	if r.err != nil {
		return psCall{refused: r.err}
	}
	client, table, peer, path := c.client, uint32(request.table), int(request.peer), C.GoString(request.path)
	switch request.op {
	case C.RC_PS_PULL_DENSE:
		return plainCall(client.PullDense(ctx, table, regions...))
	case C.RC_PS_PUSH_DENSE:
		return plainCall(client.PushDense(ctx, table, regions...))
	case C.RC_PS_PUSH_DENSE_PARAM:
		return plainCall(client.PushDenseParam(ctx, table, regions...))
	case C.RC_PS_PULL_SPARSE:
		return plainCall(client.PullSparse(ctx, table, keys, values))
	case C.RC_PS_PUSH_SPARSE:
		return plainCall(client.PushSparse(ctx, table, keys, values))
	case C.RC_PS_PUSH_SPARSE_PARTIAL:
		return plainCall(client.PushSparsePartial(ctx, table, peer, keys, values))
	case C.RC_PS_PUSH_SPARSE_PARAM:
		return plainCall(client.PushSparseParam(ctx, table, keys, values))
	case C.RC_PS_PULL_GEO_PARAM:
		return resultCall(client.PullGeoParam(ctx, table, peer), encodeRows)
	case C.RC_PS_PUSH_GLOBAL_STEP:
		return plainCall(client.PushGlobalStep(ctx, table, int64(request.number)))
	case C.RC_PS_FLUSH:
		return plainCall(client.Flush(ctx))
	case C.RC_PS_BARRIER:
		return plainCall(client.Barrier(ctx, table, ps.BarrierType(request.number)))
	case C.RC_PS_SHRINK:
		return plainCall(client.Shrink(ctx, table))
	case C.RC_PS_SAVE:
		return plainCall(client.Save(ctx, table, path, ps.SaveMode(request.number)))
	case C.RC_PS_LOAD:
		return plainCall(client.Load(ctx, table, path))
	case C.RC_PS_MERGE:
		return plainCall(client.Merge(ctx, table, path))
	case C.RC_PS_IS_INITIAL:
		return resultCall(client.IsInitial(ctx, table), encodeFlag)
	case C.RC_PS_CLEAR:
		return plainCall(client.Clear(ctx, table))
	case C.RC_PS_RECV_AND_SAVE_TABLE:
		return plainCall(client.RecvAndSaveTable(ctx, table, path))
	case C.RC_PS_TABLE_STAT:
		return resultCall(client.TableStat(ctx, table), func(s ps.Stat) []byte { return bytesOf([]int64{s.Rows, s.Extended, s.Steps}) })
	case C.RC_PS_START_PROFILER:
		return plainCall(client.StartProfiler(ctx))
	case C.RC_PS_STOP_PROFILER:
		return resultCall(client.StopProfiler(ctx), encodeProfile)
	case C.RC_PS_STOP_SERVER:
		return plainCall(client.StopServer(ctx))
	default:
		return plainCall(client.SendToClient(ctx, peer, uint32(request.number), data))
	}
}

const maxRegions, maxFloats = 1 << 20, 1 << 45

func (r *reader) psRegions(first unsafe.Pointer, count C.size_t) (regions [][]float32) {
	for _, region := range array(r, (*C.rankcall_ps_region)(first), count, maxRegions, "regions") {
		regions = append(regions, array(r, (*float32)(region.values), region.count, maxFloats, "a region"))
	}
	return regions
}

func (r *reader) psRows(in *C.rankcall_ps_rows) ([]uint64, []float32) {
	if in == nil {
		r.fail(badArgument("rows is NULL"))
		return nil, nil
	}
	return array(r, (*uint64)(in.keys), in.key_count, ps.MaxKeys, "keys"), array(r, (*float32)(in.values), in.value_count, maxFloats, "values")
}

// encodeRows returns the keys and then the values, in memory that is aligned for the keys.
func encodeRows(rows ps.Rows) []byte {
	size, values := 8*len(rows.Keys)+4*len(rows.Values), bytesOf(rows.Values)
	aligned := bytesOf(slices.Grow(rows.Keys, len(values)/8+1)[:(size+7)/8])[:size]
	copy(aligned[size-len(values):], values)
	return aligned
}

func encodeFlag(flag bool) []byte {
	if flag {
		return []byte{1}
	}
	return []byte{0}
}

func encodeProfile(entries []ps.ProfileEntry) []byte {
	text, _ := json.Marshal(append([]ps.ProfileEntry{}, entries...))
	return text
}
