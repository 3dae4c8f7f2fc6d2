package main

// #include "core_bridge.h"
import "C"

import (
	"cmp"

	"rankcall/engine/transport"
)

// startWith prepares a service, and reads the settings that rc_transport_allocate has checked.
func (s *service) startWith(bells *C.rc_bells, pointer *C.rankcall_transport) (options transport.Options, err error) {
	var in C.rankcall_transport
	if pointer != nil {
		in = element(pointer, 0)
	}
	var r reader
	options = transport.Options{
		TLS:            r.tls(in.tls),
		Insecure:       in.insecure != 0,
		ConnectTimeout: span(in.connect_timeout_ms),
		CallTimeout:    span(in.call_timeout_ms),
		IdleTimeout:    span(in.idle_timeout_ms),
		MaxRetry:       int(in.max_retry),
		MaxBodySize:    int(in.max_body_size),
		QueueSize:      int(in.queue_size),
		Compression:    transport.Compression(in.compression),
	}
	options.Logger, err = s.start(bells, in.log_sink, in.log_level)
	return options, cmp.Or(r.err, err)
}

func (r *reader) table(first **C.char, count C.size_t) []string {
	return r.texts(first, count, transport.MaxPeers, "the table")
}
