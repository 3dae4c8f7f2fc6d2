package main

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"rankcall/engine/action"
)

const summaryInterval = 500 * time.Millisecond

// summary folds the log entries of many ranks that have the same message and action into one entry. The folded entry
// lists the ranks, and has the other fields of the first entry.
//
// folded and inOrder hold the same entries: those added since the last flush.
type summary struct {
	out *zap.Logger

	mu      sync.Mutex
	folded  map[foldKey]*foldedEntry
	inOrder []*foldedEntry
}

type foldKey struct{ message, actionName string }

type foldedEntry struct {
	entry  zapcore.Entry
	fields []zap.Field
	ranks  map[int32]bool
	count  int
}

func newSummary(out *zap.Logger) *summary {
	return &summary{out: out, folded: map[foldKey]*foldedEntry{}}
}

func (s *summary) logger() *zap.Logger { return zap.New(summaryCore{s.out.Core(), s, nil}) }

func (s *summary) add(entry zapcore.Entry, fields []zap.Field) {
	key, rank := foldKey{message: entry.Message}, int32(-1)
	var others []zap.Field
	for _, field := range fields {
		switch field.Key {
		case "rank":
			rank = int32(field.Integer)
			continue
		case "name":
			key.actionName = field.String
		}
		others = append(others, field)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	folded := s.folded[key]
	if folded == nil {
		folded = &foldedEntry{entry: entry, fields: others, ranks: map[int32]bool{}}
		s.folded[key], s.inOrder = folded, append(s.inOrder, folded)
	}
	folded.count++
	if rank >= 0 {
		folded.ranks[rank] = true
	}
}

func (s *summary) flush() {
	s.mu.Lock()
	entries := s.inOrder
	s.inOrder = nil
	clear(s.folded)
	s.mu.Unlock()
	for _, folded := range entries {
		ranks := action.FoldRanks(slices.Collect(maps.Keys(folded.ranks)))
		_ = s.out.Core().Write(folded.entry, append(folded.fields, zap.Int("count", folded.count), zap.String("ranks", ranks)))
	}
}

func (s *summary) flushUntil(ctx context.Context) {
	for ticks := time.Tick(summaryInterval); ; {
		select {
		case <-ticks:
			s.flush()
		case <-ctx.Done():
			return
		}
	}
}

type summaryCore struct {
	zapcore.LevelEnabler
	summary *summary
	fields  []zap.Field
}

func (c summaryCore) With(fields []zap.Field) zapcore.Core {
	c.fields = slices.Concat(c.fields, fields)
	return c
}

func (c summaryCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c summaryCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	c.summary.add(entry, slices.Concat(c.fields, fields))
	return nil
}

func (c summaryCore) Sync() error { return nil }
