package ps

import (
	"errors"
	"fmt"
	"path"

	"go.uber.org/zap"

	"rankcall/engine/internal/brpc"
)

// Paddle's commands for cache models and patches, neither of which our servers make. For a cache model, a file of the
// most frequent rows, fleet sends cacheThreshold, shuffleCache and saveCache in turn.
const (
	saveCache      command = 13
	cacheThreshold command = 14
	shuffleCache   command = 15
	awaitPatch     command = 48
)

var errNoCacheModel = errors.New("rankcall's servers make no cache model; save with mode 1 or 2 for the frequent rows")

// refuseCacheThreshold puts the cause in the trainer's log. Paddle's client goes on after this refusal.
func (s *Server) refuseCacheThreshold(request) (*brpc.Body, error) { return nil, errNoCacheModel }

// failCacheSave records a failed save, and answers that no rows were written. After a refusal Paddle's client would
// sleep for 300 s and then exit, with the other trainers waiting for it.
func (s *Server) failCacheSave(r request) (*brpc.Body, error) {
	var directory string
	if len(r.Params) > 0 {
		directory = string(r.Params[0])
	}
	// This is where Paddle's servers write it. A later save of the tables to the directory must not clear the failure.
	cache := path.Join(directory, fmt.Sprintf("%03d_cache", r.GetTable()))
	s.settings.Logger.Error("a save has failed", zap.String("path", cache), zap.Error(errNoCacheModel))
	s.failedSaves.note(cache, r.GetTable(), errNoCacheModel)
	return done(nil)
}

// awaitPatch answers at once, because no save goes on in the background. After a refusal Paddle's client would exit.
func (s *Server) awaitPatch(request) (*brpc.Body, error) { return done(nil) }
