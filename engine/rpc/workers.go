package rpc

import "sync"

// workers runs handlers in the order in which their requests arrived. At most limit run at once, and a request waits
// only while that many are running.
type workers struct {
	limit int

	mu      sync.Mutex
	running int
	waiting []*Request
}

func (w *workers) add(r *Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running == w.limit {
		w.waiting = append(w.waiting, r)
		return
	}
	w.running++
	go w.work(r)
}

func (w *workers) work(r *Request) {
	defer func() {
		if r != nil { // The handler called runtime.Goexit, so a new goroutine takes over.
			go w.work(w.next())
		}
	}()
	for ; r != nil; r = w.next() {
		r.run()
	}
}

func (w *workers) next() (r *Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		w.running--
		return nil
	}
	r, w.waiting[0], w.waiting = w.waiting[0], nil, w.waiting[1:]
	return r
}

// drop forgets the requests whose handlers have not started.
func (w *workers) drop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting = nil
}
