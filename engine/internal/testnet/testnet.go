// Package testnet is what the systems' tests share: addresses, waits, and peers whose bytes a test controls.
package testnet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"
)

// Timeout bounds every wait for something that should happen at once, however busy the machine is.
const Timeout = 30 * time.Second

// Main runs a package's tests from a fixed seed, and looks for goroutines that they leave.
func Main(m *testing.M) {
	_ = errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")) // The command line overrides these.
	goleak.VerifyTestMain(m)
}

// Table gives loopback addresses that refuse connections until the test listens there. Each stays bound for the life of
// the process, so the kernel gives its port to nobody else.
func Table(ranks int) (table []string) {
	for range ranks {
		fd, opening := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		binding := unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}})
		sharing := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
		bound, naming := unix.Getsockname(fd)
		if err := errors.Join(opening, binding, sharing, naming); err != nil {
			panic(err)
		}
		table = append(table, fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port))
	}
	return table
}

// Exposed is an address that does not count as loopback, and yet leads to the same socket.
func Exposed(address string) string { return strings.Replace(address, "127.0.0.1", "0.0.0.0", 1) }

func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func Context(t testing.TB) context.Context { return Within(t, Timeout) }
func Briefly(t testing.TB) context.Context { return Within(t, 30*time.Millisecond) }
func AtOnce(t testing.TB) context.Context  { return Within(t, 0) }

// Until polls until holds returns true, and fails the test if that takes too long.
func Until(t require.TestingT, holds func() bool) {
	require.Eventually(t, holds, Timeout, time.Millisecond)
}

// Take waits for a channel's next value.
func Take[T any](t require.TestingT, values <-chan T) (value T) {
	select {
	case value = <-values:
	case <-time.After(Timeout):
		require.FailNow(t, "nothing came")
	}
	return value
}

// Go gives the result of a call that runs beside the test.
func Go(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// Each makes a call for every rank at once.
func Each(ranks int, call func(rank int) error) (results []error) {
	var running []<-chan error
	for rank := range ranks {
		running = append(running, Go(func() error { return call(rank) }))
	}
	for _, result := range running {
		results = append(results, <-result)
	}
	return results
}

// All is Each for calls that must succeed.
func All(t testing.TB, ranks int, call func(rank int) error) {
	t.Helper()
	require.NoError(t, errors.Join(Each(ranks, call)...))
}

// Log returns a logger, and a function that waits until some entry contains a text.
func Log(t testing.TB) (logger *zap.Logger, await func(text string)) {
	core, logs := observer.New(zap.DebugLevel)
	return zap.New(core), func(text string) {
		t.Helper()
		require.Eventually(t, func() bool {
			return logs.Filter(func(e observer.LoggedEntry) bool {
				return strings.Contains(fmt.Sprint(e.Message, e.ContextMap()), text)
			}).Len() > 0
		}, Timeout, time.Millisecond, "the log lacks %q", text)
	}
}
