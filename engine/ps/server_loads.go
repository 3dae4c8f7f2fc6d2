package ps

// This file has the server's steps of a load and of a clear, and the load with which it may start.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/membership"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
)

// loadedSave is one table of a save, which has been read but not yet put into the table.
type loadedSave struct {
	table.Loaded
	id   string // What saves.Saved.Origin returns.
	mode saves.Mode
}

func (op *operation) dropLoaded() {
	for _, loaded := range op.loaded {
		loaded.Drop()
	}
	op.loaded = nil
}

// read reads the files of some tables into the operation, and changes no table.
func (op *operation) read(ctx context.Context, from saves.Location, tables map[uint32]table.Table, committedElsewhere []string) error {
	op.dropLoaded()
	if _, err := from.Recover(committedElsewhere); err != nil {
		return err
	}
	op.loaded = map[uint32]loadedSave{}
	for _, id := range slices.Sorted(maps.Keys(tables)) {
		saved, err := from.Read(ctx, id)
		if err != nil {
			return err
		}
		loaded, err := tables[id].Load(saved)
		if err != nil {
			return err
		}
		op.loaded[id] = loadedSave{loaded, saved.Origin(), saved.Mode}
	}
	return nil
}

// readSave is the first step of a load. The reply has the id of the save that each table is from.
func (s *Server) readSave(op *operation, r request) (*brpc.Body, error) {
	location, _, err := s.parseLocation(r)
	if err != nil {
		return nil, err
	}
	tables, err := s.selectedTables(r)
	if err == nil {
		err = op.read(s.lifetime, location, tables, r.Saves)
	}
	if err != nil {
		return nil, err
	}
	reply := new(pb.PsReply)
	for _, id := range slices.Sorted(maps.Keys(tables)) {
		if op.loaded[id].Partial { // It is added to the table, so it cannot make up for a loss.
			if err := s.member.Check(s.lifetime, id); err != nil {
				return nil, fmt.Errorf("the save has only some rows, and %w", err)
			}
		}
		reply.Saves = append(reply.Saves, op.loaded[id].id)
	}
	return s.withReport(reply)
}

// beginReplacing is the step before a load or a clear changes any server. From here on, a server that misses the last
// step knows that it may differ from the others.
func (s *Server) beginReplacing(op *operation, r request) (*brpc.Body, error) {
	tables, err := s.selectedTables(r)
	for id := range tables {
		s.member.BeginReplacing(id)
		op.replacing = append(op.replacing, id)
	}
	return done(err)
}

func (s *Server) applyLoad(op *operation, r request) (*brpc.Body, error) {
	return s.replace(op, func(id uint32) (membership.Origin, error) {
		loaded, found := op.loaded[id]
		if !found {
			return "", errors.New("it has not been read")
		}
		if slices.Contains(r.Lost, id) { // Rows that only the surviving servers kept would be part of another model.
			s.tables[id].Clear()
		} else if r.GetMerge() || loaded.mode != saves.Full {
			return membership.Changed, s.apply(id, loaded, true)
		}
		return membership.OfSave(loaded.id), s.apply(id, loaded, false)
	})
}

func (s *Server) apply(id uint32, loaded loadedSave, merge bool) error {
	if loaded.Warning != "" {
		s.settings.Logger.Warn("loaded a doubtful save", zap.Uint32("table", id), zap.String("cause", loaded.Warning))
	}
	return loaded.Apply(merge)
}

func (s *Server) applyClear(op *operation, r request) (*brpc.Body, error) {
	s.barriers.clear(r.GetTable(), r.isForAllTables())
	return s.replace(op, func(id uint32) (membership.Origin, error) {
		s.tables[id].Clear()
		return membership.Initial, nil
	})
}

// replace is the last step of a load or a clear. A table that cannot be changed is lost, since other servers' shares of
// it have been.
func (s *Server) replace(op *operation, change func(id uint32) (membership.Origin, error)) (*brpc.Body, error) {
	var failure error
	for _, id := range op.replacing {
		origin, err := change(id)
		if err == nil {
			s.member.FinishReplacing(id, origin)
			continue
		}
		cause := "its load failed: " + err.Error()
		s.member.FailReplacing(id, cause)
		s.logLoss(id, cause)
		failure = cmp.Or(failure, fmt.Errorf("table %d: %w", id, err))
	}
	op.replacing = nil
	if failure != nil {
		return nil, failure
	}
	return s.withReport(new(pb.PsReply))
}

// loadAtStart loads this server's share of some tables, or of all if ids is empty. It returns what each table starts
// with. An empty path loads nothing.
func (s *Server) loadAtStart(path string, ids []uint32) (map[uint32]membership.Origin, error) {
	starts := map[uint32]membership.Origin{}
	for id := range s.tables {
		starts[id] = membership.Initial
	}
	if path == "" {
		return starts, nil
	}
	location, err := s.dir.At(path)
	if err != nil {
		return nil, err
	}
	tables := maps.Clone(s.tables)
	maps.DeleteFunc(tables, func(id uint32, _ table.Table) bool { return len(ids) > 0 && !slices.Contains(ids, id) })
	unlock, err := location.LockForLoading()
	for err == saves.ErrLocked && monitor.Sleep(s.lifetime, lockRetry) {
		unlock, err = location.LockForLoading()
	}
	if err != nil {
		return nil, err
	}
	defer unlock()
	var op operation
	defer op.dropLoaded()
	if err := op.read(s.lifetime, location, tables, nil); err != nil {
		return nil, err
	}
	for id, loaded := range op.loaded {
		switch loaded.mode {
		case saves.Delta:
			return nil, fmt.Errorf("table %d is a delta there; start from a full save or a base, and then load the delta", id)
		case saves.Base:
			s.settings.Logger.Warn("starting from a base, which has only the frequent rows", zap.Uint32("table", id))
		}
		if err := s.apply(id, loaded, false); err != nil {
			return nil, err
		}
		starts[id] = membership.OfSave(loaded.id)
	}
	return starts, nil
}
