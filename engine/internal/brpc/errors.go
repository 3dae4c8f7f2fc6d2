package brpc

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// Peer names the other end in errors.
type Peer struct {
	Role    string
	ID      int
	Address string
}

// Error returns a [*transport.PeerError] that names this peer.
func (p Peer) Error(code transport.Code, cause error) error {
	return &transport.PeerError{Role: p.Role, ID: p.ID, Address: p.Address, Code: code, Cause: cause}
}

// Cancelled reports whether a context has ended for any reason other than a deadline.
func Cancelled(ctx context.Context) bool {
	return ctx.Err() == context.Canceled && !errors.Is(context.Cause(ctx), context.DeadlineExceeded)
}

func codeOf(ended context.Context) transport.Code {
	if Cancelled(ended) {
		return transport.ErrCancelled
	}
	return transport.ErrTimeout
}

// maxText is how many bytes of an error's text are sent to a peer or accepted from one.
const maxText = 1024

// PeerText makes an error of what a peer wrote, which is quoted unless it is one printable line.
func PeerText(text string) error {
	text = text[:min(len(text), maxText)]
	if !strconv.CanBackquote(text) {
		text = strconv.Quote(text)
	}
	return errors.New(text)
}

// TextOf returns the text of an error as it is sent to a peer.
func TextOf(cause error) string {
	text := errs.Reason(cause) // The reply's code gives the kind.
	return strings.ToValidUTF8(text[:min(len(text), maxText)], "\uFFFD")
}
