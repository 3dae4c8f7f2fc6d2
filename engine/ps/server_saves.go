package ps

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
)

// saver lets one step of a save or a load run at a time.
type saver struct {
	dir *saves.Dir

	mu sync.Mutex
	// staged has, for the last few staged saves, the functions that the tables want called if the save is committed.
	staged []stagedSave
}

type stagedSave struct {
	id    string
	saved []func()
}

// step holds the arguments that all commands for saving and loading share. Their params are a path and a mode.
type step struct {
	saves.Location
	mode   table.Mode
	tables map[uint32]table.Table
	id     string // The id of the save, if all servers are making it together.
}

// withStep parses a request's step, and calls take with the saver's lock held.
func (s *Server) withStep(r request, take func(step) (*pb.PsReply, error)) (_ *brpc.Body, err error) {
	if s.saver.dir == nil {
		return nil, errors.New("the server has no data directory")
	}
	if len(r.Params) < 2 {
		return nil, errors.New("params needs a path and a mode")
	}
	mode, err := strconv.Atoi(strings.TrimSpace(string(r.Params[1])))
	if err != nil || mode < int(Checkpoint) || mode > int(EndOfDay) {
		return nil, fmt.Errorf("the mode is from %d to %d, not %.20q", Checkpoint, EndOfDay, r.Params[1])
	}
	st := step{mode: table.Mode(mode), id: strings.Join(r.Saves, " ")}
	if st.Location, err = s.saver.dir.At(string(r.Params[0])); err != nil {
		return nil, err
	}
	if st.tables, err = s.selectedTables(r); err != nil {
		return nil, err
	}
	s.saver.mu.Lock()
	defer s.saver.mu.Unlock()
	reply, err := take(st)
	if reply == nil || err != nil {
		return done(err)
	}
	return marshalReply(reply, 0), nil
}

// save is Paddle's command, with which each server saves by itself.
func (s *Server) save(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		st.id = saves.NewID()
		if err := s.stage(st, false); err != nil {
			return nil, err
		}
		var files int32 // What Paddle's servers count.
		if _, dense := st.tables[r.GetTable()].(*table.Dense); dense {
			files = 1
		}
		return &pb.PsReply{Code: &files}, s.commit(st)
	})
}

// stageSave writes this server's share of a save without committing it. The reply lists the published saves.
func (s *Server) stageSave(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		err := s.stage(st, true)
		return &pb.PsReply{Saves: st.PublishedIDs()}, err
	})
}

func (s *Server) commitSave(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) { return nil, s.commit(st) })
}

func (s *Server) abortSave(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		s.saver.unstage(st.id)
		return nil, st.Abort(st.id)
	})
}

func (s *Server) stage(st step, together bool) error {
	staged, writers := stagedSave{id: st.id}, map[uint32]func(*saves.Writer) error{}
	for id, t := range st.tables {
		writers[id] = func(w *saves.Writer) error {
			saved, err := t.Save(w, st.mode)
			if saved != nil {
				staged.saved = append(staged.saved, saved)
			}
			return err
		}
	}
	if err := st.Stage(s.lifetime, st.id, together, writers); err != nil {
		return err
	}
	const maxStaged = 16 // Clients may die between the steps.
	if len(staged.saved) > 0 {
		s.saver.staged = append(slices.Delete(s.saver.staged, 0, len(s.saver.staged)/maxStaged), staged)
	}
	return nil
}

func (s *Server) commit(st step) error {
	staged := s.saver.unstage(st.id)
	if err := st.Commit(st.id); err != nil {
		return err
	}
	for _, saved := range staged.saved {
		saved()
	}
	return nil
}

func (s *saver) unstage(id string) (staged stagedSave) {
	if at := slices.IndexFunc(s.staged, func(each stagedSave) bool { return each.id == id }); at >= 0 {
		staged = s.staged[at]
		s.staged = slices.Delete(s.staged, at, at+1)
	}
	return staged
}

func (s *Server) recoverSaves(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		ids, err := st.Recover(r.Saves)
		return &pb.PsReply{Saves: ids}, err
	})
}

// checkLoad reads a save as load does, but changes no table. The reply has the id of the save that each table is from.
func (s *Server) checkLoad(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		reply := new(pb.PsReply)
		return reply, s.read(st, r.Saves, func(saved *saves.Saved, loaded table.Loaded) {
			reply.Saves = append(reply.Saves, saved.Origin())
			loaded.Drop()
		})
	})
}

func (s *Server) load(r request) (*brpc.Body, error) {
	return s.withStep(r, func(st step) (*pb.PsReply, error) {
		var all []table.Loaded
		var replaced error
		err := s.read(st, nil, func(saved *saves.Saved, loaded table.Loaded) {
			if at := len(all); at < len(r.Saves) && saved.Origin() != "" && saved.Origin() != r.Saves[at] {
				replaced = saved.Errorf("another save has taken its place during the load")
			}
			all = append(all, loaded)
		})
		err = cmp.Or(err, replaced)
		for _, loaded := range all {
			if err == nil {
				err = loaded.Apply(false)
			}
			loaded.Drop()
		}
		return nil, err
	})
}

// read goes through the tables in the order of their ids.
func (s *Server) read(st step, committedElsewhere []string, take func(*saves.Saved, table.Loaded)) error {
	if _, err := st.Recover(committedElsewhere); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(st.tables)) {
		saved, err := st.Read(s.lifetime, id)
		if err != nil {
			return err
		}
		loaded, err := st.tables[id].Load(saved)
		if err != nil {
			return err
		}
		take(saved, loaded)
	}
	return nil
}
