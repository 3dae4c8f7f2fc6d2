package main

import (
	"context"
	"fmt"
	"os"

	"rankcall/engine/control"
)

// runLog records when each handler begins and ends, so that a drill can check that no id ran twice.
type runLog struct{ file *os.File }

type runLogLine struct {
	Event string `json:"event"`
	Rank  int32  `json:"rank"`
	Name  string `json:"name"`
	ID    string `json:"id,omitempty"`
}

// openRunLog appends, so that several processes and their replacements can share one file.
func openRunLog(path string) (*runLog, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	return &runLog{file}, nil
}

// wrap returns a handler that records its runs. A run that cannot be recorded fails.
func (l *runLog) wrap(handler control.Handler, rank int32) control.Handler {
	return func(ctx context.Context, request control.Request) ([]byte, error) {
		if err := l.record("began", rank, request); err != nil {
			return nil, err
		}
		data, failure := handler(ctx, request)
		if err := l.record("ended", rank, request); err != nil {
			return nil, err
		}
		return data, failure
	}
}

func (l *runLog) record(event string, rank int32, request control.Request) error {
	if err := writeJSONLine(l.file, runLogLine{event, rank, request.Name, request.CallID}); err != nil {
		return fmt.Errorf("--run-log: %w", err)
	}
	return nil
}
