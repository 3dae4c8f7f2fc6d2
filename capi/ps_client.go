package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/cgo"
	"sync"

	"rankcall/engine/action"
	"rankcall/engine/ps"
)

// psClient is the Go half of a rankcall_ps_client. Its handler queues messages for C, and waits for their answers.
type psClient struct {
	service
	client      *ps.Client
	tables      *ps.Tables
	ended       chan struct{}
	endMessages func()

	messages pinnedQueue[psMessage]
}

type psMessage struct {
	ps.Message
	answer chan error
}

func psClientOf(object C.rc_object) *psClient { return cgo.Handle(object).Value().(*psClient) }

//export rc_go_ps_client_create
func rc_go_ps_client_create(in *C.rankcall_ps_client_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		c := &psClient{tables: r.psTables(in.tables), ended: make(chan struct{})}
		c.endMessages = sync.OnceFunc(func() {
			c.update(func() {
				close(c.ended)
				c.messages.queued, c.hasItems = nil, true
			})
		})
		config := ps.ClientConfig{Tables: c.tables, Servers: r.table(in.servers, in.server_count), ID: int(in.id), Listen: C.GoString(in.listen)}
		if config.Listen != "" {
			config.Handler = c.handle
		}
		config.Options, err = c.setUpWithTransport(futexes, in.transport)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if c.client, err = ps.NewClient(config); err != nil {
			return err
		}
		c.closer = c
		*out = C.rc_object(cgo.NewHandle(c))
		return nil
	})
}

// closeClient closes the client, but leaves pinned the messages that C has taken.
func (c *psClient) closeClient() error {
	c.endMessages()
	return c.client.Close()
}

func (c *psClient) Close() error {
	c.update(c.messages.unpinAll)
	return c.closeClient()
}

//export rc_go_ps_client_address
func rc_go_ps_client_address(object C.rc_object, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return putWhole(out, []byte(psClientOf(object).client.Address()+"\x00")) })
}

//export rc_go_ps_client_shape
func rc_go_ps_client_shape(object C.rc_object, table C.uint32_t, out *C.rankcall_ps_shape, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		shape, err := psClientOf(object).tables.Shape(uint32(table))
		out.size, out.pull_width, out.push_width = C.size_t(shape.Size), C.size_t(shape.PullWidth), C.size_t(shape.PushWidth)
		return err
	})
}

//export rc_go_ps_client_servers_of
func rc_go_ps_client_servers_of(object C.rc_object, table C.uint32_t, first *C.uint64_t, count C.size_t, out *C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		keys, room := array(&r, (*uint64)(first), count, ps.MaxKeys, "keys"), array(&r, out, count, ps.MaxKeys, "servers")
		if r.err != nil {
			return r.err
		}
		servers, err := psClientOf(object).client.ServersOf(uint32(table), keys)
		for i, server := range servers {
			room[i] = C.int32_t(server)
		}
		return err
	})
}

//export rc_go_ps_client_connect_clients
func rc_go_ps_client_connect_clients(object C.rc_object, first **C.char, count C.size_t, callMS, connectMS C.int64_t,
	maxRetry C.int32_t, failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var r reader
		addresses := r.table(first, count)
		if r.err != nil {
			return r.err
		}
		return psClientOf(object).client.ConnectClients(addresses, ps.PeerOptions{
			CallTimeout: longMilliseconds(callMS), ConnectTimeout: longMilliseconds(connectMS), MaxRetry: int(maxRetry),
		})
	})
}

func (c *psClient) handle(message ps.Message) error {
	m := psMessage{Message: message, answer: make(chan error, 1)}
	c.update(func() {
		c.messages.queue(m)
		c.hasItems = true
	})
	select {
	case err := <-m.answer:
		return err
	case <-c.ended:
	}
	if len(m.answer) > 0 { // C answered just before the client closed.
		return <-m.answer
	}
	return errors.New("the client has closed")
}

//export rc_go_ps_client_next_message
func rc_go_ps_client_next_message(object C.rc_object, wait *C.rc_wait, out *C.rankcall_ps_message,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		c := psClientOf(object)
		return c.pollItem(wait, func() (bool, error) { return c.take(out) })
	})
}

func (c *psClient) take(out *C.rankcall_ps_message) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(c.ended) {
		return false, action.ErrClosed
	}
	pinned := c.messages.next()
	if pinned == nil {
		return false, nil
	}
	c.hasItems = c.messages.waiting()
	c.refreshFD()
	out.id, out._type, out.from = pinned.id, C.uint32_t(pinned.item.Type), C.int32_t(pinned.item.From)
	out.data, out.size = pin(&pinned.pinner, pinned.item.Data), C.size_t(len(pinned.item.Data))
	return true, nil
}

//export rc_go_ps_client_answer
func rc_go_ps_client_answer(object C.rc_object, id C.uint64_t, text *C.char, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() (refusal error) {
		c := psClientOf(object)
		c.mu.Lock()
		defer c.mu.Unlock()
		pinned := c.messages.remove(id)
		if pinned == nil {
			return fmt.Errorf("%w: no message is open under the id %d", action.ErrState, id)
		}
		if text != nil {
			refusal = errors.New(C.GoString(text))
		}
		pinned.pinner.Unpin()
		pinned.item.answer <- refusal
		return nil
	})
}
