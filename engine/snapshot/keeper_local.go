package snapshot

// This file serves the connections of the machine's ranks, readers and other programs.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/frame"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/machine"
)

// call is a request that is being served. Its handler fills in the answer and the files.
type call struct {
	local.Request
	ctx    context.Context // Ends with the connection.
	conn   *local.Conn
	answer local.Answer
	files  []*os.File
}

// tell says what the call waits for, so that the caller's timeout can name it.
func (c *call) tell(reason string) { _ = c.conn.Send(local.Answer{ID: c.ID, Waiting: reason}) }

func (c *call) reply(err error) {
	if err != nil {
		local.CloseAll(c.files)
		c.answer, c.files = local.Answer{Failure: local.FailureOf(err)}, nil
	}
	if c.answer.ID = c.ID; c.ID != 0 {
		_ = c.conn.Send(c.answer, c.files...) // The reading notices a broken connection.
	}
}

// attachConnection returns one end of a new connection, whose other end goes with the answer.
func (c *call) attachConnection() (*local.Conn, error) {
	near, far, err := local.Pair()
	if err == nil {
		c.files = append(c.files, far)
	}
	return near, err
}

func (k *Keeper) accept() {
	for {
		conn, err := k.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case errors.Is(err, endpoint.ErrOtherUser):
			k.log.Debug("refused a connection", zap.Error(err))
		case err != nil:
			k.log.Warn("cannot accept a connection", zap.Error(err))
			monitor.Sleep(k.lifetime, 100*time.Millisecond)
		default:
			k.goroutines.Go(func() {
				s := &session{keeper: k}
				k.serve(conn, s.handle)
				k.change(s.leave)
			})
		}
	}
}

// serve handles the requests of a connection, and closes it once it or the keeper has ended.
func (k *Keeper) serve(conn *local.Conn, handle func(*call) error) {
	defer conn.Close()
	defer context.AfterFunc(k.lifetime, func() {
		_ = conn.CloseRead()
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second))
	})()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(fmt.Errorf("%w: the keeper has ended", ErrNoKeeper)) // Nobody reads this if the other end has gone.
	for {
		c := &call{ctx: ctx, conn: conn}
		files, err := conn.Receive(&c.Request)
		local.CloseAll(files)
		switch {
		case err != nil:
			return
		case c.Version != frame.Version:
			c.reply(errs.State("the job's keeper speaks version %d of the protocol, not %d; stop it, or use its release", frame.Version, c.Version))
		case c.Op == local.OpReserve || c.Op == local.OpCommit || c.Op == local.OpAbort:
			// These take effect in order, and before the end of the connection does.
			c.reply(handle(c))
		default:
			handlers.Go(func() { c.reply(handle(c)) })
		}
	}
}

// session is a connection to the keeper's socket. The keeper's lock guards its fields.
type session struct {
	keeper *Keeper
	// These are set if it is a rank's.
	member  *machine.Member
	rank    int32
	world   int
	catalog *layout.Catalog
}

func (s *session) handle(c *call) (err error) {
	k := s.keeper
	switch c.Op {
	case local.OpStatus:
		c.answer.Status, err = json.Marshal(k.Status())
		return err
	case local.OpAdopt:
		return k.adopt(c.Settings)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case c.Op == local.OpStop && !k.core.Idle():
		return errs.State("the keeper has ranks or readers")
	case c.Op == local.OpStop:
		return k.endFor(c, fmt.Errorf("%w: it was told to", ErrStopped))
	case c.Op == local.OpYield:
		return k.yield(c)
	case c.Op == local.OpJoin:
		return s.join(c)
	case s.member != nil:
		return s.handleRank(c)
	case c.Op == local.OpNewest:
		return k.openReader(c, k.core.HoldNewest)
	default:
		return errs.State("%q is not a request that comes before a rank has joined", c.Op)
	}
}

// endFor ends the keeper, and answers with a connection that closes when that is done.
func (k *Keeper) endFor(c *call, cause error) error {
	if c.conn.HungUp() {
		return errs.State("the asker has given up, and takes the keeper to be running")
	}
	watcher, err := c.attachConnection()
	if err == nil {
		k.watchers = append(k.watchers, watcher)
		k.end(cause)
	}
	return err
}
