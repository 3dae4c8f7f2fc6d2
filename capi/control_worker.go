package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/cgo"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"rankcall/engine/action"
	"rankcall/engine/control"
)

// worker is the Go half of a rankcall_worker. Its one receiver queues actions for C.
type worker struct {
	service
	control    *control.Worker
	deferBegin bool // The program begins its requests itself.

	// Guarded by the service's lock. control.Worker bounds how many actions await a reply, which bounds this queue
	// too.
	requests pinnedQueue[control.Request]
	stopped  bool
	// outputs has the worker's own descriptor for each name that a signal with an output answers.
	outputs map[string]*os.File
}

func workerOf(object C.rc_object) *worker { return cgo.Handle(object).Value().(*worker) }

//export rc_go_worker_create
func rc_go_worker_create(in *C.rankcall_worker_config, futexes *C.rc_futexes, out *C.rc_object,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() (err error) {
		var r reader
		config := control.WorkerConfig{
			Connect:    C.GoString(in.connect),
			Rank:       int32(in.rank),
			Job:        C.GoString(in.job),
			TLS:        r.tls(in.tls),
			Insecure:   in.insecure != 0,
			Replicas:   r.replicas(in.replicas),
			DeferBegin: true,
		}
		w := &worker{deferBegin: in.defer_begin != 0, outputs: map[string]*os.File{}}
		config.Logger, err = w.setUp(futexes, in.log_sink, in.log_level)
		if err = cmp.Or(r.err, err); err != nil {
			return err
		}
		if w.control, err = control.NewWorker(config); err != nil {
			return err
		}
		w.closer = w
		go func() {
			<-w.control.Done()
			w.update(func() { w.stopped, w.hasItems = true, true })
		}()
		*out = C.rc_object(cgo.NewHandle(w))
		return nil
	})
}

func (w *worker) Close() error {
	w.update(w.requests.unpinAll)
	err := w.control.Close()
	w.mu.Lock()
	outputs := w.outputs
	w.outputs = map[string]*os.File{}
	w.mu.Unlock()
	for _, output := range outputs {
		_ = output.Close()
	}
	return err
}

func (w *worker) receive(request control.Request) {
	w.update(func() {
		w.forgetCancelled()
		w.requests.queue(request)
		w.hasItems = true
	})
}

// forgetCancelled removes the queued requests that can no longer begin. The caller holds the lock.
func (w *worker) forgetCancelled() {
	w.requests.queued = slices.DeleteFunc(w.requests.queued, func(p *pinnedItem[control.Request]) bool {
		return p.item.Cancelled()
	})
}

//export rc_go_worker_handle
func rc_go_worker_handle(object C.rc_object, name *C.char, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		w := workerOf(object)
		if name == nil {
			w.control.ReceiveOthers(w.receive)
			return nil
		}
		return w.control.Receive(C.GoString(name), w.receive)
	})
}

//export rc_go_worker_handle_with_signal
func rc_go_worker_handle_with_signal(object C.rc_object, name *C.char, signal, outputFD C.int32_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var output *os.File
		if outputFD != -1 {
			fd, err := unix.FcntlInt(uintptr(outputFD), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return badArgument("cannot use descriptor %d: %v", outputFD, err)
			}
			output = os.NewFile(uintptr(fd), "a signal's output")
		}
		unused, err := workerOf(object).handleWithSignal(C.GoString(name), syscall.Signal(signal), output)
		if unused != nil {
			_ = unused.Close()
		}
		return err
	})
}

// handleWithSignal returns the output that is no longer needed, if any: the name's last one, or after an error the new.
func (w *worker) handleWithSignal(name string, signal syscall.Signal, output *os.File) (unused *os.File, err error) {
	handler, err := control.SignalHandler(signal, output)
	if err == nil {
		err = w.control.Handle(name, handler)
	}
	if err != nil {
		return output, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	unused = w.outputs[name]
	delete(w.outputs, name)
	if output != nil {
		w.outputs[name] = output
	}
	return unused, nil
}

//export rc_go_worker_start
func rc_go_worker_start(object C.rc_object, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error { return workerOf(object).control.Start() })
}

//export rc_go_worker_wait_joined
func rc_go_worker_wait_joined(object C.rc_object, wait *C.rc_wait, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		w := workerOf(object)
		_, err := w.pollTask(wait, onGoroutine(w.control.WaitJoined))
		return err
	})
}

//export rc_go_worker_next_request
func rc_go_worker_next_request(object C.rc_object, wait *C.rc_wait, out *C.rankcall_request,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		w := workerOf(object)
		return w.pollItem(wait, func() (bool, error) { return w.take(out), w.control.Err() })
	})
}

// take hands C the oldest queued request that may still begin, if there is one and the worker has not stopped.
func (w *worker) take(out *C.rankcall_request) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.stopped {
		w.forgetCancelled()
		pinned := w.requests.next()
		w.hasItems = w.requests.waiting()
		w.refreshFD()
		if pinned == nil {
			break
		}
		w.mu.Unlock() // Begin may wait for the link's reader, which takes this lock to queue a request.
		wanted := w.deferBegin || w.control.Begin(pinned.item)
		w.mu.Lock()
		if wanted {
			putRequest(out, pinned)
			return true
		}
		w.requests.remove(pinned.id)
	}
	return false
}

func putRequest(out *C.rankcall_request, pinned *pinnedItem[control.Request]) {
	r := &pinned.item
	out.id, out.name, out.call_id = pinned.id, pinText(&pinned.pinner, r.Name), pinText(&pinned.pinner, r.CallID)
	out.payload, out.payload_size = pin(&pinned.pinner, r.Payload), C.size_t(len(r.Payload))
	if r.MindIO != nil {
		out.mindio = pinMindIORequest(&pinned.pinner, r.MindIO)
	}
}

var errWithdrawn = fmt.Errorf("%w: the controller no longer waits for this request", action.ErrCancelled)

// openRequest returns a request that C has taken and has not replied to.
func (w *worker) openRequest(id C.uint64_t) (control.Request, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if pinned := w.requests.open[id]; pinned != nil {
		return pinned.item, nil
	}
	return control.Request{}, badArgument("request %d is not awaiting a reply", id)
}

//export rc_go_worker_begin_request
func rc_go_worker_begin_request(object C.rc_object, id C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		w := workerOf(object)
		request, err := w.openRequest(id)
		if err == nil && !w.control.Begin(request) {
			return errWithdrawn
		}
		return err
	})
}

//export rc_go_worker_check_request
func rc_go_worker_check_request(object C.rc_object, id C.uint64_t, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		request, err := workerOf(object).openRequest(id)
		if err == nil && request.Cancelled() {
			return errWithdrawn
		}
		return err
	})
}

//export rc_go_worker_reply
func rc_go_worker_reply(object C.rc_object, id C.uint64_t, status C.int32_t, data unsafe.Pointer, size C.size_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		var in reader
		bytes := array(&in, (*byte)(data), size, C.RANKCALL_MAX_PAYLOAD, "the data")
		if status < 0 {
			in.fail(badArgument("the status is negative: %d", status))
		}
		if in.err != nil {
			return in.err
		}
		w := workerOf(object)
		w.mu.Lock()
		pinned := w.requests.remove(id)
		w.mu.Unlock()
		if pinned == nil {
			return badArgument("request %d is not awaiting a reply", id)
		}
		var err error
		if status > 0 {
			err = &control.StatusError{Status: int32(status), Text: string(bytes)}
		}
		w.control.Reply(pinned.item, bytes, err)
		pinned.pinner.Unpin()
		return nil
	})
}

//export rc_go_worker_set_progress
func rc_go_worker_set_progress(object C.rc_object, step C.int64_t, phase *C.char,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error { return workerOf(object).control.SetProgress(int64(step), C.GoString(phase)) })
}

//export rc_go_worker_set_progress_with_limit
func rc_go_worker_set_progress_with_limit(object C.rc_object, step C.int64_t, phase *C.char, limitMS C.int64_t,
	failure *C.rankcall_error,
) C.rankcall_code {
	return runExport(failure, func() error {
		limit := milliseconds(limitMS)
		if limit < 0 {
			limit = action.Forever
		}
		return workerOf(object).control.SetProgressWithLimit(int64(step), C.GoString(phase), limit)
	})
}

//export rc_go_worker_raise_fault
func rc_go_worker_raise_fault(object C.rc_object, wait *C.rc_wait, text *C.char, failure *C.rankcall_error) C.rankcall_code {
	return runExport(failure, func() error {
		w, fault := workerOf(object), C.GoString(text)
		_, err := w.pollTask(wait, onGoroutine(func(context.Context) error { return w.control.RaiseFault(fault) }))
		return err
	})
}
