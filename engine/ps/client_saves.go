package ps

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/membership"
	"rankcall/engine/transport"
)

// SaveMode says which rows of a sparse table a save has. The numbers are Paddle's.
type SaveMode int32

const (
	// Checkpoint saves all rows.
	Checkpoint SaveMode = iota
	// Delta saves the rows that score enough, have been seen lately, and have gained enough since the last Delta or
	// Base.
	Delta
	// Base is Delta without the last condition.
	Base
	// EndOfDay saves all rows, and then adds one to each row's count of days unseen.
	EndOfDay
)

// Save writes a table, or AllTables, under a path in the servers' data directories. On our servers it waits for any
// other save, load or clear, and replaces the last save at that path only once every server has written its share.
func (c *Client) Save(ctx context.Context, id uint32, path string, mode SaveMode) *Future {
	if mode < Checkpoint || mode > EndOfDay {
		return failed(errs.Argument("the mode is from %d to %d, not %d", Checkpoint, EndOfDay, mode))
	}
	return c.operate(ctx, stageSave, id, pathParams(path, mode), func(ctx context.Context, op *clientOperation) error {
		// First finish any earlier save that some server has committed, because staging drops whatever else is staged.
		committed, err := op.step(ctx, op.stepRequest(recoverSaves))
		if err != nil {
			return err
		}
		if _, err := op.step(ctx, op.withSaves(recoverSaves, committed)); err != nil {
			return err
		}
		if _, err := op.step(ctx, op.stepRequest(stageSave)); err != nil {
			return err
		}
		if err := op.paddleStep(ctx, saveOne, saveAll); err != nil {
			return err
		}
		if err := op.lastStep(ctx, op.stepRequest(commitSave)); err != nil {
			return fmt.Errorf("the save is written, and a load will finish it if any server has committed it: %w", err)
		}
		return nil
	})
}

// withSaves makes the request of a step that names the saves in any server's list.
func (op *clientOperation) withSaves(cmd command, lists [][]string) *pb.PsRequest {
	request := op.stepRequest(cmd)
	request.Saves = slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
	return request
}

// Load reads a table, or AllTables, which any number of servers may have saved. A save that is recorded as full gives
// exactly its model, and any other is merged unless a server has lost the table. None of our servers changes its tables unless all have read their files.
func (c *Client) Load(ctx context.Context, id uint32, path string) *Future {
	return c.load(ctx, id, path, false)
}

// Merge is Load, but a sparse or a geo table always keeps the rows that the save lacks, as in Paddle. It is refused if a
// server has lost the table.
func (c *Client) Merge(ctx context.Context, id uint32, path string) *Future {
	return c.load(ctx, id, path, true)
}

func (c *Client) load(ctx context.Context, id uint32, path string, merge bool) *Future {
	return c.operate(ctx, applyLoad, id, pathParams(path, Checkpoint), func(ctx context.Context, op *clientOperation) error {
		committed, err := op.step(ctx, op.stepRequest(recoverSaves))
		if err != nil {
			return err
		}
		found, err := op.step(ctx, op.withSaves(readSave, committed))
		if err != nil {
			return err
		}
		if err := checkSameSaves(op.ours, found, path); err != nil {
			return err
		}
		lost := op.lostTables()
		if merge && len(lost) > 0 && !op.ofServer { // Paddle's client can only merge, so it gets a load instead.
			return fmt.Errorf("%w: a server has lost table %d, and a merge would keep the other servers' rows; load it instead", transport.ErrRefused, lost[0])
		}
		if err := op.paddleStep(ctx, loadOne, loadAll); err != nil {
			return err
		}
		last := op.stepRequest(applyLoad)
		last.Merge, last.Lost = &merge, lost
		return op.replace(ctx, last)
	})
}

// lostTables returns the operation's tables that any server has reported as lost.
func (op *clientOperation) lostTables() (ids []uint32) {
	for _, server := range op.ours {
		for id, t := range op.members[server.ID].latest.Tables {
			if t.State != membership.Held && (op.table == AllTables || op.table == id) {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Clear resets a table, or AllTables, to its initial state. Paddle's servers do nothing.
func (c *Client) Clear(ctx context.Context, id uint32) *Future {
	return c.operate(ctx, applyClear, id, nil, func(ctx context.Context, op *clientOperation) error {
		if err := op.paddleStep(ctx, clearOne, clearAll); err != nil {
			return err
		}
		return op.replace(ctx, op.stepRequest(applyClear))
	})
}

// replace tells all servers that their tables are about to change, and only then changes any.
func (op *clientOperation) replace(ctx context.Context, last *pb.PsRequest) error {
	if _, err := op.step(ctx, op.stepRequest(beginReplacing)); err != nil {
		return err
	}
	return op.lastStep(ctx, last)
}

// checkSameSaves checks that all servers found the same save of each table. found has an id for each server and table,
// which is empty if the server needs no file of the table and has none.
func checkSameSaves(servers []*brpc.Client, found [][]string, path string) error {
	var ids []string
	for _, server := range servers {
		for table, save := range found[server.ID] {
			if table == len(ids) {
				ids = append(ids, save)
			}
			ids[table] = cmp.Or(ids[table], save)
			if save != "" && save != ids[table] {
				return server.Error(transport.ErrRefused, fmt.Errorf("its files in %q are from another save than those of the servers before it", path))
			}
		}
	}
	return nil
}
