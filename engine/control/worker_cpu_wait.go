package control

// This file asks the kernel how long the training loop's thread has waited for a CPU.

import (
	"bytes"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// cpuWaitMeter reads a thread's time on the scheduler's run queue. On a busy machine that time falls on the ranks
// unevenly, for many steps in a row, and would make a healthy rank look slow. The zero value is ready to use.
type cpuWaitMeter struct {
	thread int // The thread that called last, or zero.
	fd     int // That thread's schedstat. It is -1 if the kernel has none, and unset while thread is zero.
	total  time.Duration
}

// sinceLastCall is how long the calling thread has waited for a CPU since the last call. It is zero if another thread
// made that call, or if the kernel does not say.
func (m *cpuWaitMeter) sinceLastCall() time.Duration {
	if thread := unix.Gettid(); thread != m.thread {
		m.close()
		m.thread = thread
		m.fd, _ = unix.Open("/proc/thread-self/schedstat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		m.total = m.read()
		return 0
	}
	before := m.total
	m.total = max(m.read(), before)
	return m.total - before
}

// read returns the thread's total time on the run queue, which is the second number in schedstat, or zero if it cannot.
func (m *cpuWaitMeter) read() time.Duration {
	var buffer [64]byte
	size, err := unix.Pread(m.fd, buffer[:], 0)
	if err != nil {
		return 0
	}
	_, rest, _ := bytes.Cut(buffer[:size], []byte(" "))
	field, _, _ := bytes.Cut(rest, []byte(" "))
	nanoseconds, _ := strconv.ParseInt(string(field), 10, 64)
	return time.Duration(nanoseconds)
}

func (m *cpuWaitMeter) close() {
	if m.thread != 0 && m.fd >= 0 {
		unix.Close(m.fd)
	}
	*m = cpuWaitMeter{}
}
