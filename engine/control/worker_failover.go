package control

// This file has what a worker with several addresses does beside its connection: it watches its controller for
// silence, and probes the other controllers. Package failover decides when to probe and when to move.

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"rankcall/engine/control/internal/failover"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
)

// MaxAddresses is how many controllers a worker may be given.
const MaxAddresses = 16

const (
	// probeTimeout is how long a probe may take, from the dial to the answer.
	probeTimeout = 5 * time.Second
	// maxProbeAnswer is how many bytes a probe reads.
	maxProbeAnswer = 64 << 10
)

// parseAddresses reads [WorkerConfig.Connect]. It skips empty and repeated entries.
func parseAddresses(list string, mayExpose bool) (addresses []string, err error) {
	for address := range strings.SplitSeq(list, ",") {
		address = strings.TrimSpace(address)
		if address == "" || slices.Contains(addresses, address) {
			continue
		}
		if err := endpoint.Check(address, mayExpose); err != nil {
			return nil, err
		}
		addresses = append(addresses, address)
		if len(addresses) > MaxAddresses {
			return nil, errs.Argument("a worker takes at most %d addresses", MaxAddresses)
		}
	}
	if addresses == nil {
		return nil, errs.Argument("a worker needs an address such as 127.0.0.1:29600, not %q", list)
	}
	return addresses, nil
}

// tickFollower counts one pause, and says whether to probe now. An error must end the connection. A worker without
// standbys has nowhere else to go, so it stays with a silent controller.
func (c *workerCore) tickFollower(pause time.Duration) (probe bool, err error) {
	if !c.self.Standbys {
		return false, nil
	}
	return c.follower.Tick(pause)
}

// probeFrame shows the worker's fence to another controller, and asks whether that controller is in command.
func (c *workerCore) probeFrame() acclink.Frame {
	intro := c.introduction()
	intro.Probe = true
	return acclink.Frame{Type: wire.TypeIntroduction, Body: wire.EncodeJSON(intro)}
}

// watchController ticks the follower once a heartbeat. It has its own goroutine, because a controller that has
// stopped reading blocks the writer.
func (w *Worker) watchController(ctx context.Context, probeDue chan<- struct{}, leave func(error)) {
	pause := minHeartbeatInterval
	for monitor.Sleep(ctx, pause) {
		w.mu.Lock()
		probe, err := w.core.tickFollower(pause)
		pause = max(w.core.interval, minHeartbeatInterval)
		w.mu.Unlock()
		if err != nil {
			leave(err)
			return
		}
		if probe && len(probeDue) == 0 {
			probeDue <- struct{}{}
		}
	}
}

// probeOthers probes every address but the current one whenever that is due. It ends the connection if the follower
// prefers another controller.
func (w *Worker) probeOthers(ctx context.Context, current int, due <-chan struct{}, leave func(error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		}
		for i, address := range w.addresses {
			if i != current && w.probe(ctx, address, i < current) {
				leave(failover.Move{To: i})
				return
			}
		}
	}
}

// probe reports whether to move to the controller at an address. A failure means no, and is not logged, because a
// standby need not be running.
func (w *Worker) probe(ctx context.Context, address string, earlierInList bool) (preferred bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	socket, link, err := w.dial(ctx, address)
	if err != nil {
		return false
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	var question acclink.Frame
	w.update(func(c *workerCore) { question = c.probeFrame() })
	if _, err := link.Write(frameStart(question)); err != nil {
		return false
	}
	answer, _ := io.ReadAll(io.LimitReader(link, maxProbeAnswer)) // The controller hangs up after its answer.
	_ = new(acclink.Decoder).Feed(answer, maxProbeAnswer, func(f acclink.Frame) error {
		w.update(func(c *workerCore) { preferred = c.follower.Prefers(c.controller, f, earlierInList) })
		return io.EOF // Only the first frame counts.
	})
	return preferred
}
