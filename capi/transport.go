package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"

	"rankcall/engine/transport"
)

// setUpWithTransport is setUp for a service that takes a rankcall_transport, which rc_transport_allocate has checked.
// It returns the options that the struct gives.
func (s *service) setUpWithTransport(futexes *C.rc_futexes, pointer *C.rankcall_transport) (options transport.Options, err error) {
	var in C.rankcall_transport
	if pointer != nil {
		in = element(pointer, 0)
	}
	var r reader
	options = transport.Options{
		TLS:            r.tls(in.tls),
		Insecure:       in.insecure != 0,
		ConnectTimeout: longMilliseconds(in.connect_timeout_ms),
		CallTimeout:    longMilliseconds(in.call_timeout_ms),
		IdleTimeout:    longMilliseconds(in.idle_timeout_ms),
		MaxRetry:       int(in.max_retry),
		MaxBodySize:    int(in.max_body_size),
		QueueSize:      int(in.queue_size),
		Compression:    transport.Compression(in.compression),
	}
	options.Logger, err = s.setUp(futexes, in.log_sink, in.log_level)
	return options, cmp.Or(r.err, err)
}

// table reads the addresses of all peers.
func (r *reader) table(first **C.char, count C.size_t) []string {
	return r.texts(first, count, transport.MaxPeers, "the table")
}
