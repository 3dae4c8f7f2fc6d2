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

// fileOperation is a save or a load in progress.
type fileOperation struct {
	*Client
	id     uint32
	params [][]byte
}

// startFileOperation checks the arguments of a save or a load, and calls start.
func (c *Client) startFileOperation(id uint32, path string, mode SaveMode, start func(fileOperation) *Future) *Future {
	if _, err := c.tables.find(id); err != nil && id != AllTables {
		return failed(err)
	}
	if mode < Checkpoint || mode > EndOfDay {
		return failed(errs.Argument("the mode is from %d to %d, not %d", Checkpoint, EndOfDay, mode))
	}
	return start(fileOperation{c, id, [][]byte{[]byte(path), []byte(strconv.Itoa(int(mode)))}})
}

// step sends one step to these servers and waits. It returns the ids of saves in each reply, by server.
func (f fileOperation) step(ctx context.Context, servers []*brpc.Client, cmd command, ids ...string) ([][]string, error) {
	lists, step := f.startStep(ctx, servers, cmd, ids...)
	return lists, step.Wait()
}

// firstStep sends a step to all servers before it returns, so that no later call overtakes the step. It then calls rest
// in the background, with the step's error and the ids that any server reported.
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

// paddleStep sends one of Paddle's own commands: one for a single table, or all for AllTables.
func (f fileOperation) paddleStep(ctx context.Context, servers []*brpc.Client, one, all command, ids ...string) error {
	if f.id == AllTables {
		one = all
	}
	_, err := f.step(ctx, servers, one, ids...)
	return err
}

// splitServers takes the error of a step that only our servers know, which went to all servers. It sorts the servers
// into ours and Paddle's, and returns the failures of ours.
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

// Save writes a table, or AllTables, under a path in the servers' data directories. The save includes the pushes that
// were made before it. On our servers it replaces the last save at that path only once every server has written its
// share.
func (c *Client) Save(ctx context.Context, id uint32, path string, mode SaveMode) *Future {
	return c.startFileOperation(id, path, mode, func(f fileOperation) *Future {
		save := saves.NewID()
		return f.firstStep(ctx, stageSave, []string{save}, func(committed []string, err error) error {
			ours, paddleServers, err := f.splitServers(err)
			// First finish any earlier save that some server has committed, because this save's commit will drop
			// whatever is still staged.
			if err == nil {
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

// abort drops a staged save. That only frees disk space, so abort waits for at most a second and lets the rest happen
// in the background.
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
// save lacks. None of our servers changes its tables unless all have found their files intact. Wait for the load before
// the next call.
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

// sameSaves checks that all servers found the same save of each table, and returns those ids. found has an id for each
// server and table, which is empty if the server needs no file of the table and has none.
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
