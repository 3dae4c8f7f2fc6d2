package main

// #include "core_bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"

	"rankcall/engine/snapshot"
)

// snapshotClient is the Go half of a rankcall_snapshot_client. It is an object only so that its waits can be cancelled.
type snapshotClient struct {
	service
	job, machine string
}

func (c *snapshotClient) Close() error { return nil }

func (c *snapshotClient) Status(ctx context.Context) (*snapshot.Status, error) {
	return snapshot.StatusOf(ctx, c.job, c.machine)
}

func (c *snapshotClient) Newest(ctx context.Context) (*snapshot.Generation, error) {
	return snapshot.Newest(ctx, c.job, c.machine)
}

// keeperUser is a rank or a client.
type keeperUser interface {
	self() *service
	Status(context.Context) (*snapshot.Status, error)
	Newest(context.Context) (*snapshot.Generation, error)
}

func keeperUserOf(object C.rc_object) keeperUser { return cgo.Handle(object).Value().(keeperUser) }

//export rc_go_snapshot_client_create
func rc_go_snapshot_client_create(job, machine *C.char, futexes *C.rc_futexes, out *C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := &snapshotClient{job: C.GoString(job), machine: C.GoString(machine)}
		if _, err := c.setUp(futexes, nil, 0); err != nil {
			return err
		}
		c.closer = c
		*out = C.rc_object(cgo.NewHandle(c))
		return nil
	})
}

//export rc_go_snapshot_client_stop
func rc_go_snapshot_client_stop(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		c := cgo.Handle(object).Value().(*snapshotClient)
		_, err := c.pollTask(wait, onGoroutine(func(ctx context.Context) error { return snapshot.Stop(ctx, c.job, c.machine) }))
		return err
	})
}

//export rc_go_snapshot_status
func rc_go_snapshot_status(object C.rc_object, wait *C.rc_wait, out *C.rc_buffer, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		user := keeperUserOf(object)
		return pollResult(user.self(), wait, user.Status, func(status *snapshot.Status) error { return putKeeperStatus(out, status) })
	})
}
