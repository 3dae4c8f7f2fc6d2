package ps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/transport"
)

// SaveMode says which rows of a sparse table a save has. The numbers are Paddle's.
type SaveMode int32

const (
	// Checkpoint has all.
	Checkpoint SaveMode = iota
	// Delta has those that score enough, have been seen lately, and have gained enough since the last Delta or Base.
	Delta
	// Base is Delta without the last condition.
	Base
	// EndOfDay has all, and then counts one more day that each has not been seen.
	EndOfDay
)

// fileOperation is a save or a load in progress.
type fileOperation struct {
	*Client
	id     uint32
	params [][]byte
}

func (c *Client) startFileOperation(id uint32, path string, mode SaveMode, start func(fileOperation) *Future) *Future {
	if _, err := c.tables.find(id); err != nil && id != AllTables {
		return failed(err)
	}
	if mode < Checkpoint || mode > EndOfDay {
		return failed(errs.Argument("the mode is from %d to %d, not %d", Checkpoint, EndOfDay, mode))
	}
	return start(fileOperation{c, id, [][]byte{[]byte(path), []byte(strconv.Itoa(int(mode)))}})
}

// step gives each server's list of saves.
func (f fileOperation) step(ctx context.Context, servers []*brpc.Client, cmd command, ids ...string) ([][]string, error) {
	lists, step := f.startStep(ctx, servers, cmd, ids...)
	return lists, step.Wait()
}

// firstStep sends a step to all servers at once, so that no later call overtakes it, and goes on from its result.
func (f fileOperation) firstStep(ctx context.Context, cmd command, ids []string, rest func(committed []string, err error) error) *Future {
	lists, step := f.startStep(ctx, f.servers, cmd, ids...)
	if step.Refused() != nil {
		return step
	}
	return inBackground(func() error {
		err := step.Wait()
		return rest(slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...)))), err)
	})
}

func (f fileOperation) startStep(ctx context.Context, servers []*brpc.Client, cmd command, ids ...string) ([][]string, *Future) {
	request, lists := f.request(cmd, f.id, f.params...), make([][]string, len(f.servers))
	request.Saves = ids
	return lists, f.send(ctx, servers, request, func(server int, reply *pb.PsReply, _ []byte) error {
		lists[server] = reply.Saves
		return nil
	})
}

// paddleStep is Paddle's command for one table, or for all.
func (f fileOperation) paddleStep(ctx context.Context, servers []*brpc.Client, one, all command, ids ...string) error {
	if f.id == AllTables {
		one = all
	}
	_, err := f.step(ctx, servers, one, ids...)
	return err
}

// splitServers takes the error of a step that went to all servers. It leaves the failures of those that are ours.
func (f fileOperation) splitServers(err error) (ours, paddleServers []*brpc.Client, _ error) {
	failures, ofServers := errors.AsType[transport.PeerErrors](err)
	ours = slices.Clone(f.servers)
	if !ofServers {
		return ours, nil, err
	}
	var left transport.PeerErrors
	for _, failure := range failures {
		if e, ok := errors.AsType[*transport.PeerError](failure); ok && isPaddle(e) {
			paddleServers, ours[e.ID] = append(paddleServers, ours[e.ID]), nil
		} else {
			left = append(left, failure)
		}
	}
	ours = slices.DeleteFunc(ours, func(server *brpc.Client) bool { return server == nil })
	if len(left) == 0 {
		return ours, paddleServers, nil
	}
	return ours, paddleServers, left
}

// Save writes a table, or AllTables, under a path in the servers' data directories. It has the pushes that were made
// before it. On our servers it takes the place of the last save there only once every one has written its share.
func (c *Client) Save(ctx context.Context, id uint32, path string, mode SaveMode) *Future {
	return c.startFileOperation(id, path, mode, func(f fileOperation) *Future {
		save := saves.NewID()
		return f.firstStep(ctx, stageSave, []string{save}, func(committed []string, err error) error {
			ours, paddleServers, err := f.splitServers(err)
			if err == nil { // A commit drops the shares of earlier saves, even of one that another server has committed.
				_, err = f.step(ctx, ours, recoverSaves, committed...)
			}
			if err == nil {
				err = f.paddleStep(ctx, paddleServers, saveOne, saveAll)
			}
			if err != nil {
				f.abort(ctx, ours, save)
				return err
			}
			if _, err := f.step(ctx, ours, commitSave, save); err != nil {
				return fmt.Errorf("the save is written, and a load will finish it if any server has committed it: %w", err)
			}
			return nil
		})
	})
}

// abort only frees the disk, so it is not waited for long.
func (f fileOperation) abort(ctx context.Context, servers []*brpc.Client, save string) {
	aborted := inBackground(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		_, err := f.step(ctx, servers, abortSave, save)
		return err
	})
	select {
	case <-aborted.Done():
	case <-ctx.Done():
	case <-time.After(time.Second):
	}
}

// Load reads a table, or AllTables, which any number of servers may have saved. A sparse table keeps the rows that the
// save lacks. None of our servers changes unless all have found their files whole. Wait for it before the next call.
func (c *Client) Load(ctx context.Context, id uint32, path string) *Future {
	return c.startFileOperation(id, path, Checkpoint, func(f fileOperation) *Future {
		return f.firstStep(ctx, recoverSaves, nil, func(committed []string, err error) error {
			ours, _, err := f.splitServers(err)
			if err != nil {
				return err
			}
			found, err := f.step(ctx, ours, checkLoad, committed...)
			if err != nil {
				return err
			}
			checked, err := sameSaves(ours, found, path)
			if err != nil {
				return err
			}
			return f.paddleStep(ctx, f.servers, loadOne, loadAll, checked...)
		})
	})
}

// sameSaves takes each server's save of each table, which is empty where it needs no file and has none. It gives the one
// save of each table.
func sameSaves(servers []*brpc.Client, found [][]string, path string) (ids []string, err error) {
	for _, server := range servers {
		for table, save := range found[server.ID] {
			if table == len(ids) {
				ids = append(ids, save)
			}
			ids[table] = cmp.Or(ids[table], save)
			if save != "" && save != ids[table] {
				return nil, server.Error(transport.ErrRefused, fmt.Errorf("its files in %q are from another save than those of the servers before it", path))
			}
		}
	}
	return ids, nil
}
