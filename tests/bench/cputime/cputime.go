// Package cputime reads the CPU time of a benchmark's two processes.
package cputime

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// With gives what this process and its child have used so far.
func With(child *os.Process) (total time.Duration) {
	for _, pid := range []int{os.Getpid(), child.Pid} {
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &used); err != nil { // As clock_getcpuclockid names it.
			panic(err)
		}
		total += time.Duration(used.Nano())
	}
	return total
}
