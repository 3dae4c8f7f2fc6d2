package ps

// This file has the server's steps of a save.

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/membership"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
)

var errNoDataDir = errors.New("the server has no data directory")

// parseLocation reads the params that all commands for saving and loading have.
func (s *Server) parseLocation(r request) (location saves.Location, _ table.Mode, err error) {
	if s.dir == nil {
		return location, 0, errNoDataDir
	}
	if len(r.Params) < 2 {
		return location, 0, errors.New("params needs a path and a mode")
	}
	mode, err := strconv.Atoi(strings.TrimSpace(string(r.Params[1])))
	if err != nil || mode < int(Checkpoint) || mode > int(EndOfDay) {
		return location, 0, fmt.Errorf("the mode is from %d to %d, not %.20q", Checkpoint, EndOfDay, r.Params[1])
	}
	location, err = s.dir.At(string(r.Params[0]))
	return location, table.Mode(mode), err
}

// stageSave writes this server's share of a save without committing it.
func (s *Server) stageSave(op *operation, r request) (*brpc.Body, error) {
	location, mode, err := s.parseLocation(r)
	if err != nil {
		return nil, err
	}
	tables, err := s.selectedTables(r)
	if err != nil {
		return nil, err
	}
	writers := map[uint32]func(*saves.Writer) error{}
	for id, t := range tables {
		if err := s.member.Check(s.lifetime, id); err != nil {
			return nil, err
		}
		writers[id] = func(w *saves.Writer) error {
			if mode == table.Checkpoint {
				s.member.NoteSnapshot(id, membership.OfSave(op.id))
			}
			saved, err := t.Save(w, mode)
			if saved != nil {
				op.saved = append(op.saved, func() {
					saved()
					s.member.NoteWrite(id)
				})
			}
			return err
		}
	}
	if err := location.Stage(s.lifetime, op.id, writers); err != nil {
		return nil, err
	}
	return s.withReport(new(pb.PsReply))
}

func (s *Server) commitSave(op *operation, r request) (*brpc.Body, error) {
	location, _, err := s.parseLocation(r)
	if err == nil {
		err = location.Commit(op.id)
	}
	if err != nil {
		return nil, err
	}
	for _, saved := range op.saved {
		saved()
	}
	op.saved = nil
	return done(nil)
}

func (s *Server) recoverSaves(_ *operation, r request) (*brpc.Body, error) {
	location, _, err := s.parseLocation(r)
	if err != nil {
		return nil, err
	}
	ids, err := location.Recover(r.Saves)
	return marshalReply(&pb.PsReply{Saves: ids}, 0), err
}
