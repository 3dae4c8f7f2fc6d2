package table

import (
	"errors"
	"sync"

	"rankcall/engine/ps/internal/rows"
)

// store is a map of rows with the locks that make each write happen wholly or not at all. Pulls take neither lock.
type store struct {
	rows   *rows.Map
	memory *Memory
	// isOrdinary says whether a row can take any ordinary push without overflow. See values.go.
	isOrdinary func(row []float32) bool

	// passMu is held during a pass over all rows, such as a save. It is taken before writeMu, so a pass that waits for
	// another pass stops no push.
	passMu sync.Mutex
	// writeMu is held shared by ordinary writes, and exclusively by all other changes. It is taken before the locks
	// inside rows.
	writeMu sync.RWMutex
	// extreme is true if some row may not be ordinary. Every write is then tried on copies first.
	extreme bool
	// snapshotClosed is closed when the latest snapshot is.
	snapshotClosed chan struct{}
}

func newStore(short, long int, memory *Memory, isOrdinary func([]float32) bool) *store {
	return &store{rows: rows.New(short, long, memory), memory: memory, isOrdinary: isOrdinary}
}

// write visits the rows of keys, or fails and changes nothing. Unless the write is ordinary and so are all rows, check
// sees each resulting row before it is stored.
func (s *store) write(keys []uint64, ordinary bool, visit func(int, *rows.Cursor), check func(uint64, []float32) error) error {
	if ordinary && s.writeShared(keys, visit) {
		return nil
	}
	for {
		snapshotClosed, err := s.writeAlone(keys, visit, check)
		if !errors.Is(err, rows.ErrSnapshotFull) {
			return err
		}
		<-snapshotClosed
	}
}

func (s *store) writeShared(keys []uint64, visit func(int, *rows.Cursor)) (written bool) {
	s.writeMu.RLock()
	defer s.writeMu.RUnlock()
	return !s.extreme && s.rows.Write(keys, visit) == nil
}

func (s *store) writeAlone(keys []uint64, visit func(int, *rows.Cursor), check func(uint64, []float32) error) (snapshotClosed <-chan struct{}, _ error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	extreme := s.extreme
	err := s.rows.WriteExactly(keys, visit, func(key uint64, row []float32) error {
		extreme = extreme || !s.isOrdinary(row)
		return check(key, row)
	})
	if err == nil {
		s.extreme = extreme
	}
	return s.snapshotClosed, err
}

func acceptAny(uint64, []float32) error { return nil }

// withSnapshot calls read with the rows as they are between two writes. Writes go on meanwhile.
func (s *store) withSnapshot(read func(*rows.Snapshot) error) error {
	s.passMu.Lock()
	defer s.passMu.Unlock()
	s.writeMu.Lock()
	snapshot := s.rows.Snapshot(s.memory.forCopies())
	s.snapshotClosed = make(chan struct{})
	s.writeMu.Unlock()
	defer func() {
		s.writeMu.Lock()
		defer s.writeMu.Unlock()
		snapshot.Close()
		close(s.snapshotClosed)
	}()
	return read(snapshot)
}

// exclusively calls change when no write and no other pass is running.
func (s *store) exclusively(change func()) {
	s.passMu.Lock()
	defer s.passMu.Unlock()
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	change()
}

func (s *store) Stat() (all, extended int64) {
	a, e := s.rows.Len()
	return int64(a), int64(e)
}

func (s *store) Clear() {
	s.exclusively(func() {
		s.rows.Clear()
		s.extreme = false
	})
}

func (s *store) Close() { s.Clear() }
