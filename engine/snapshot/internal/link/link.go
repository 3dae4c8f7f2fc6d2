// Package link connects keepers with each other, over TCP and under the controller's rules for TLS.
//
// A link carries one request at a time. The answer is a frame, and the bytes of a range follow it bare.
//
// Without TLS, a large range is not copied into the socket: the kernel reads the keeper's pages when it needs them, which
// may be after the write has returned. So the asker sends one byte when it has the whole range, and the keeper answers
// with one byte if it has kept the pages as they were until then.
package link

import (
	"cmp"
	"context"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/parity"
)

const (
	// connectTimeout limits a dial. A keeper that takes longer is tried again, or done without.
	connectTimeout = 3 * time.Second
	// longestWait is how long a keeper holds a request that it cannot answer yet.
	longestWait = 2 * time.Second
	// readTimeout is how long a peer that owes bytes may be silent.
	readTimeout = 10 * time.Second
	// writeTimeout is how long a peer may take to accept a batch. It reads several links in turn, at the pace of the slowest.
	writeTimeout = time.Minute
	batchSize    = 1 << 20
	// minLent is the smallest range for which that saves more than its round trip costs.
	minLent = 1 << 20
	// maxRequest is far above the size of any request.
	maxRequest = 16 << 10
)

// request has one of the three pointers.
type request struct {
	Version int    `json:"version"`
	Job     string `json:"job"`

	Range    *parity.Range `json:"range,omitempty"`
	Manifest *manifestKey  `json:"manifest,omitempty"`
	// Controller asks for the controller of the roster with this hash.
	Controller *string `json:"controller,omitempty"`
}

type manifestKey struct {
	Generation layout.ID `json:"generation"`
	Role       int       `json:"role"`
	// KnownIndex is the hash of an index that the asker has, and need not be sent.
	KnownIndex uint64 `json:"known_index"`
}

type answer struct {
	Refusal    string           `json:"refusal,omitempty"`
	Manifest   *layout.Manifest `json:"manifest,omitempty"`
	Controller Controller       `json:"controller,omitzero"`
	// Lent says that the range comes straight from the keeper's pages, and counts only once it is confirmed.
	Lent bool `json:"lent,omitempty"`
}

// Controller is where a keeper runs the controller of a roster.
type Controller struct {
	Port int `json:"port"`
	// Incarnation tells this controller from an earlier one at the same port.
	Incarnation string `json:"incarnation"`
}

type link struct {
	tcp    *endpoint.Conn
	stream net.Conn // The TCP connection, or TLS over it.
	// stopWatching ends the watch for the peer's revocation.
	stopWatching func()
}

// open starts a link on a connection, and closes the connection if that fails.
func open(ctx context.Context, tcp *endpoint.Conn, security endpoint.Security, dialled bool) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	l := &link{tcp: tcp}
	var err error
	l.stream, l.stopWatching, err = security.Secure(ctx, tcp, dialled, func(error) { _ = tcp.Close() })
	return l, err
}

func (l *link) Read(into []byte) (int, error) {
	_ = l.tcp.SetReadDeadline(time.Now().Add(readTimeout))
	return l.stream.Read(into)
}

// write sends some stretches of bytes, in batches that each have their own time limit.
func (l *link) write(stretches ...[]byte) error {
	for len(stretches) > 0 {
		var batch net.Buffers
		for room := batchSize; room > 0 && len(stretches) > 0; {
			taken := min(room, len(stretches[0]))
			batch, room = append(batch, stretches[0][:taken]), room-taken
			if stretches[0] = stretches[0][taken:]; len(stretches[0]) == 0 {
				stretches = stretches[1:]
			}
		}
		_ = l.tcp.SetWriteDeadline(time.Now().Add(writeTimeout))
		if _, err := batch.WriteTo(l.stream); err != nil {
			return err
		}
	}
	return nil
}

// lend sends a stretch without copying it.
func (l *link) lend(stretch Stretch) error {
	raw, err := l.tcp.SyscallConn()
	for at, end := stretch.At, stretch.At+int64(len(stretch.Bytes)); err == nil && at < end; {
		_ = l.tcp.SetWriteDeadline(time.Now().Add(writeTimeout))
		waitErr := raw.Write(func(socket uintptr) bool {
			_, err = unix.Sendfile(int(socket), stretch.File, &at, int(min(end-at, 16*batchSize)))
			return err != unix.EAGAIN
		})
		err = cmp.Or(waitErr, os.NewSyscallError("sendfile", err))
	}
	return err
}

func (l *link) close() {
	l.stopWatching()
	_ = l.tcp.Close()
}
