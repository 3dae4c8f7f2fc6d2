package main

// #include "core_bridge.h"
import "C"

import (
	"fmt"
	"runtime/cgo"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const logQueueLines = 256

// logQueue holds lines until C takes them to the host's sink. Writing never blocks: when the queue is full the
// line is dropped and counted.
type logQueue struct {
	lines   chan logLine
	dropped atomic.Uint64
	changed func() // Called after a line is written or taken.
}

type logLine struct {
	level zapcore.Level // The C ABI's levels have zap's numbers.
	text  string
}

func newLogQueue() *logQueue {
	return &logQueue{lines: make(chan logLine, logQueueLines), changed: func() {}}
}

// loggerFor returns the logger for a config's sink and level, or nil if there is no sink.
func (q *logQueue) loggerFor(sink C.rankcall_log_sink, level C.int32_t) (*zap.Logger, error) {
	if level < C.RANKCALL_LOG_DEBUG || level > C.RANKCALL_LOG_ERROR {
		return nil, badArgument("log_level %d is not a RANKCALL_LOG_ value", level)
	}
	if sink == nil {
		return nil, nil
	}
	return q.logger(zapcore.Level(level)), nil
}

// logger writes to the queue. The host's sink adds the time and the level in its own way.
func (q *logQueue) logger(least zapcore.Level) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey:       "message",
		EncodeDuration:   zapcore.StringDurationEncoder,
		ConsoleSeparator: " ",
	})
	var cores []zapcore.Core
	for level := least; level <= zap.ErrorLevel; level++ {
		only := zap.LevelEnablerFunc(func(l zapcore.Level) bool { return l == level })
		cores = append(cores, zapcore.NewCore(encoder, zapcore.AddSync(levelWriter{q, level}), only))
	}
	return zap.New(zapcore.NewTee(cores...))
}

type levelWriter struct {
	queue *logQueue
	level zapcore.Level
}

func (w levelWriter) Write(line []byte) (int, error) {
	select {
	case w.queue.lines <- logLine{w.level, strings.TrimSuffix(string(line), "\n")}:
	default:
		w.queue.dropped.Add(1)
	}
	w.queue.changed()
	return len(line), nil
}

func (q *logQueue) pending() bool { return len(q.lines) > 0 || q.dropped.Load() > 0 }

// take returns the oldest line. When the queue is empty and lines were dropped, it returns a line that says how many.
func (q *logQueue) take() (logLine, bool) {
	select {
	case line := <-q.lines:
		return line, true
	default:
	}
	if dropped := q.dropped.Swap(0); dropped > 0 {
		return logLine{zap.WarnLevel, fmt.Sprintf("%d log lines were dropped", dropped)}, true
	}
	return logLine{}, false
}

// pop moves the next line, if any, to C.
func (q *logQueue) pop(out *C.rc_log_line) {
	line, taken := q.take()
	out.taken, out.more, out.level = C.bool(taken), C.bool(q.pending()), C.int32_t(line.level)
	putTruncated(out.text[:], line.text)
	q.changed()
}

//export rc_go_log_next
func rc_go_log_next(owner C.rc_object, line *C.rc_log_line, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		cgo.Handle(owner).Value().(interface{ pop(*C.rc_log_line) }).pop(line)
		return nil
	})
}
