package ps

// Future is the result of a call, and ends exactly once. If the call could not be started, its future has already ended
// and nothing was sent.
type Future struct {
	done    chan struct{}
	err     error
	refusal error
	// onRead, unless nil, tells the client that the result has reached its caller. It is set before the future ends.
	onRead func()
}

func newFuture() *Future { return &Future{done: make(chan struct{})} }

func (f *Future) end(err error) {
	f.err = err
	close(f.done)
}

func failed(err error) *Future {
	f := newFuture()
	f.refusal = err
	f.end(err)
	return f
}

// Refused returns the error of a call that could not be started, and nil for any other call. It does not wait.
//
// Unstable: exported for this module's own use, and may change in any release.
func (f *Future) Refused() error { return f.refusal }

func (f *Future) hasEnded() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// Done is closed when every server that was asked has answered or failed.
func (f *Future) Done() <-chan struct{} { return f.done }

// Wait waits for the call. Its error wraps a [*transport.PeerError] for each server that failed. What the other servers
// did is not undone.
func (f *Future) Wait() error {
	err := f.Peek()
	if f.onRead != nil {
		f.onRead()
	}
	return err
}

// Peek is Wait for a caller that only stores the result. A failure still counts as one that nobody has been told of.
//
// Unstable: exported for this module's own use, and may change in any release.
func (f *Future) Peek() error {
	<-f.done
	return f.err
}

// Result is a future with a value.
type Result[T any] struct {
	future *Future
	value  func() T
}

func resultOf[T any](future *Future, value func() T) *Result[T] { return &Result[T]{future, value} }

// Done is like [Future.Done].
func (r *Result[T]) Done() <-chan struct{} { return r.future.done }

// Refused is like [Future.Refused].
//
// Unstable: exported for this module's own use, and may change in any release.
func (r *Result[T]) Refused() error { return r.future.refusal }

// Wait is like [Future.Wait], and also returns the value if the call succeeded.
func (r *Result[T]) Wait() (value T, err error) {
	if err = r.future.Wait(); err == nil {
		value = r.value()
	}
	return value, err
}
