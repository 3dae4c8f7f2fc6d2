package processes

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// proxy stands between one rank and its controller. What is done to a link does not touch the next.
type proxy struct {
	listener net.Listener
	link     atomic.Pointer[link] // The latest.
	barred   atomic.Bool
}

type link struct {
	worker, controller *net.TCPConn
	// clogged stops the reading from the controller, once a long message has begun. stuck says that it has.
	clogged, stuck atomic.Bool
	// muted drops all that the worker sends.
	muted  atomic.Bool
	closed chan struct{}
	close  func()
}

// proxyBuffer keeps the kernel from growing a receive buffer until a whole payload fits.
const proxyBuffer = 256 << 10

func newProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	p := &proxy{listener: listener}
	t.Cleanup(func() { _ = listener.Close() }) // A link ends with its worker.
	go func() {
		for {
			worker, err := listener.Accept()
			if err != nil {
				return
			}
			if p.barred.Load() {
				_ = worker.Close()
				continue
			}
			controller, err := net.Dial("tcp", target)
			if err != nil {
				_ = worker.Close()
				continue
			}
			p.carry(worker.(*net.TCPConn), controller.(*net.TCPConn))
		}
	}()
	return p
}

func (p *proxy) address() string { return p.listener.Addr().String() }

func (p *proxy) carry(worker, controller *net.TCPConn) {
	_ = controller.SetReadBuffer(proxyBuffer)
	l := &link{worker: worker, controller: controller, closed: make(chan struct{})}
	l.close = sync.OnceFunc(func() {
		_, _ = controller.Close(), worker.Close()
		close(l.closed)
	})
	p.link.Store(l)
	go l.pump(controller, worker, func(int) bool { return !l.muted.Load() })
	go l.pump(worker, controller, func(total int) bool {
		if l.clogged.Load() && total > proxyBuffer {
			l.stuck.Store(true)
			<-l.closed
		}
		return true
	})
}

// pump asks pass about each piece, with the number of bytes read so far.
func (l *link) pump(to io.Writer, from io.Reader, pass func(total int) bool) {
	defer l.close()
	buffer := make([]byte, 64<<10)
	for total := 0; ; {
		n, err := from.Read(buffer)
		total += n
		if err == nil && pass(total) {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// reset sends RST to both ends.
func (p *proxy) reset() {
	l := p.link.Load()
	_, _ = l.worker.SetLinger(0), l.controller.SetLinger(0)
	l.close()
}

// resetForGood also refuses the worker's next tries. It keeps the port, which another test could otherwise get.
func (p *proxy) resetForGood() {
	p.barred.Store(true)
	p.reset()
}
