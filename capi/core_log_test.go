package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

func drain(q *logQueue) (lines []logLine) {
	for q.pending() {
		line, _ := q.take()
		lines = append(lines, line)
	}
	return lines
}

func TestLogKeepsLevelsAndEscapesText(t *testing.T) {
	q := newLogQueue()
	log := q.logger(zap.WarnLevel)
	log.Info("unwanted")
	log.Warn("slow", zap.String("name", "two\nlines"))
	log.Error("failed")
	require.Equal(t, []logLine{{zap.WarnLevel, `slow {"name": "two\nlines"}`}, {zap.ErrorLevel, "failed"}}, drain(q))
}

func TestFullLogCountsWhatItDrops(t *testing.T) {
	q := newLogQueue()
	log := q.logger(zap.InfoLevel)
	for range logQueueLines + 3 {
		log.Info("line")
	}
	lines := drain(q)
	require.Len(t, lines, logQueueLines+1)
	require.Equal(t, logLine{zap.WarnLevel, "3 log lines were dropped"}, lines[logQueueLines])
}
