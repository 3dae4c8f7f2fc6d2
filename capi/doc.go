// Command capi is librankcall.so, built with -buildmode=c-shared.
//
// The public functions are written in C, against the headers in include/. They check handles and pointers, record
// events, and call the host's hooks. For each decision they call a Go function named rc_go_*, always through RC_GO
// (core_guard.h). Go never calls the host, and waits happen in C.
//
// # Files
//
// cgo needs all sources of a package in one directory, so the files are grouped by prefix. Most objects have a C half
// and a Go half, in files of the same name.
//
//	Prefix     Public header             Holds
//	core_      base.h                    what every call uses; see below
//	tls        tls.h                     making a key
//	service    (none)                    objects that work on Go's threads: their life, waits and descriptor
//	engine     engine.h, report.h        the action loop, the event fast path and reports
//	control_   control.h,                the controller and the worker
//	           mindio_bodies.h
//	console    console.h                 a controller's console, for the command and the page
//	dgl        dgl.h                     DGL's sender and receiver, and a node of a job
//	transport  transport.h               the settings and futures of the three systems below
//	bus        bus.h                     Paddle's message bus
//	rpc        rpc.h                     Paddle's RPC and its archive
//	ps_        ps.h                      Paddle's parameter server and its client
//	snapshot_  snapshot.h                the keeper, a rank, a client and a generation
//	recovery   recovery.h                the relay between supervisors and their coordinator
//
// The core files are:
//
//	core_base, core_errors      codes and messages, in C and in Go
//	core_guard, core_sockets,   keeping Go's signals, sockets and threads from harming the host
//	core_threads
//	core_handle                 handles, which are safe to use while another thread closes them
//	core_bridge.h               the private structs that C and Go pass each other
//	core_structs, core_reader   reading a caller's structs, which may be older or newer, in C and in Go
//	core_buffer, core_pinned,   giving data to C: copied to its buffer, pinned in Go's memory, or in malloc's
//	core_memory
//	core_futex, core_log        sleeping in C; log lines on their way to the host's sink
//
// abi.txt lists the ABI, and struct_sizes.h is generated from it. The directories mindio and python hold users of the
// library, and are no part of this package.
//
// "Pinned" has two meanings here. In C, a call pins a handle so that its object is not freed. In Go, a
// [runtime.Pinner] pins memory so that C may keep a pointer to it.
//
// # The path of a call
//
// Take rankcall_controller_call, which include/rankcall/control.h declares.
//
//  1. control_controller.c defines it. RC_USE_SERVICE checks the handle and pins it, and RC_INPUT copies the caller's
//     rankcall_call into a struct of the library's size.
//  2. RC_AWAIT calls the Go export rc_go_controller_call through RC_GO, which blocks the host's signals meanwhile.
//  3. The export is in control_call.go. It reads the struct with a [reader], starts the action in package control, and
//     returns at once with wait.again set.
//  4. C sleeps on the service's futex, with the host's own signal mask.
//  5. When the action ends, [service.update] stores the result and wakes the futex.
//  6. C calls the export again, which now returns the result. [runExport] turns a Go error into a rankcall_code and a
//     message, and C opens a handle for the report.
//
// Each call of Go in steps 2 and 6 is a poll. An export that waits uses [service.pollTask] for work that it starts,
// [pollResult] for a method that blocks and has a result, [service.pollItem] for the next item of a queue, or
// [pollCall] for a method that can be tried without blocking. A function that never waits uses RC_GO directly. An
// engine is not a service: engine_process.c has its loop, and its events never enter Go.
//
// # Adding an option
//
// For an option of the controller:
//
//  1. Add the field to control.ControllerConfig, in engine/control/controller_config.go. Its method checked there
//     fills in the default and refuses a bad value, for every language.
//  2. Append a field to rankcall_controller_config in include/rankcall/control.h. Zero must mean the default. The
//     struct must have no implicit padding, so use a type of 8 bytes or name the padding. Times are int64_t, in ms.
//  3. Run "make abi-update", which also writes Python's _abi.py.
//  4. Copy the field in rc_go_controller_create, in control_controller.go. No C changes.
//  5. Add the argument in python/rankcall/_controller.py, and a flag in engine/cmd/rankcall/controller.go.
//  6. Describe it in docs/controller.md, python.md and command.md, and test it in engine/control.
//
// # Adding a function
//
//  1. Declare it in its header in include/rankcall, and run "make abi-update".
//  2. Define it in the C file of its object. Start with RC_USE_SERVICE or RC_USE_ENGINE, or with rc_guard_check if it
//     takes no handle. Pass each struct that begins with struct_size through RC_INPUT or RC_OUTPUT.
//  3. Write its export in the Go file of the object, with [runExport] round the body. It must not block. Name a struct
//     parameter "out" if it is an output, and "pointer" or "first" if C has not copied it, because
//     tests/packaging/abi/test_released_program.py goes by those names.
//  4. If it has a new kind of error, add that to [codes].
package main
