// Package dgl is DGL's socket communicator: a [Sender] and a [Receiver] that speak its wire, to each other or to
// the real ones.
//
// Every wait takes a context. If the context has already ended, the call polls without waiting.
package dgl

import (
	"cmp"
	"strings"
	"time"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
)

// NetType is DGL's name for this transport.
const NetType = "socket"

const (
	DefaultQueueSize = 20 << 30
	MaxPeers         = 1 << 16
	// DefaultSlotTimeout is long because a health check starts it too, perhaps well before the senders start.
	DefaultSlotTimeout = 10 * time.Minute
	// queueSlack is what the bookkeeping of tiny frames may take beyond a queue's size.
	queueSlack = 4 << 20
)

// Config sets up a sender or a receiver. The zero Config has DGL's defaults.
type Config struct {
	// QueueSize bounds the bytes in one queue, and therefore the size of one message with its tensors.
	QueueSize int64
	// MaxThreadCount, unless zero, is how many queues a sender has: receiver r uses queue r modulo MaxThreadCount.
	// Otherwise, and always in a receiver, each peer has its own queue.
	MaxThreadCount int
	// SlotTimeout is how long a receiver's slot may stay empty after its connection closed without a valid frame. Its
	// sender then counts as dead. Zero means [DefaultSlotTimeout], and a negative time means no limit.
	SlotTimeout time.Duration
	// Memory, unless nil, holds what a receiver receives in place of Go's heap.
	Memory Memory
	// Changed, unless nil, is called whenever a blocked call might be able to return. It is for programs that wait by
	// their own means, and must not call the sender or receiver.
	//
	// Unstable: exported for this module's own use, and may change in any release.
	Changed func()
}

func (c Config) checked() (Config, error) {
	if c.QueueSize < 0 || c.QueueSize > 1<<50 {
		return c, errs.Argument("the queue size is from 1 byte to 1 PiB, not %d", c.QueueSize)
	}
	if c.MaxThreadCount < 0 {
		return c, errs.Argument("the thread count is negative: %d", c.MaxThreadCount)
	}
	c.QueueSize, c.Memory = cmp.Or(c.QueueSize, DefaultQueueSize), cmp.Or[Memory](c.Memory, heap{})
	c.SlotTimeout = cmp.Or(c.SlotTimeout, DefaultSlotTimeout)
	return c, nil
}

const scheme = "tcp://"

// parseAddress gives the HOST:PORT of "tcp://HOST:PORT". DGL's wire has no TLS, so any host will do.
func parseAddress(address string) (string, error) {
	hostPort := strings.TrimSpace(address)
	if len(hostPort) >= len(scheme) && strings.EqualFold(hostPort[:len(scheme)], scheme) {
		hostPort = hostPort[len(scheme):]
	}
	if strings.Contains(hostPort, "/") || endpoint.Check(hostPort, true) != nil {
		return "", errs.Argument("%q is not an address such as tcp://127.0.0.1:30050, tcp://[::1]:30050 or tcp://host:30050", address)
	}
	return hostPort, nil
}
