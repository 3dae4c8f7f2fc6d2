package brpc

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/pb"
	"rankcall/engine/transport"
)

const (
	magic    = "PRPC"
	headSize = 12
	// maxMetaSize holds a greeting with every call that may be unanswered.
	maxMetaSize = 1 << 20
)

// errProtocol is wrapped by the error for bytes after which a connection cannot go on.
var errProtocol = errors.New("not baidu_std")

type frame struct {
	meta pb.Meta
	body *Body
	// fault says why the body was dropped, as when it is too large. The connection is still usable.
	fault error
}

// appendHead appends all that comes before the body.
func appendHead(out []byte, meta *pb.Meta, body *Body) []byte {
	if body != nil && len(body.Attachment) > 0 {
		meta.AttachmentSize = new(int32(len(body.Attachment)))
	}
	start := len(out)
	out = append(out, magic+"bodymeta"...)
	out, _ = proto.MarshalOptions{AllowPartial: true}.MarshalAppend(out, meta)
	metaSize := len(out) - start - headSize
	binary.BigEndian.PutUint32(out[start+4:], uint32(metaSize+body.size()))
	binary.BigEndian.PutUint32(out[start+8:], uint32(metaSize))
	return out
}

// readFrame gives io.EOF only between frames.
func readFrame(r *bufio.Reader, limit int) (*frame, error) {
	metaSize, bodySize, err := readHead(r)
	if err != nil {
		return nil, err
	}
	f := new(frame)
	if err = f.readMeta(r, metaSize); err == nil {
		err = f.readBody(r, bodySize, limit)
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return f, err
}

func readHead(r *bufio.Reader) (metaSize, bodySize int, err error) {
	head, err := r.Peek(len(magic))
	if err == nil && string(head) != magic {
		return 0, 0, fmt.Errorf("%w: a frame begins with %q", errProtocol, head)
	}
	if err == nil {
		head, err = r.Peek(headSize)
	}
	if err == io.EOF && len(head) > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return 0, 0, err
	}
	size, metaSize := int(binary.BigEndian.Uint32(head[4:])), int(binary.BigEndian.Uint32(head[8:]))
	if metaSize > min(size, maxMetaSize) {
		return 0, 0, fmt.Errorf("%w: a frame of %d bytes has a meta of %d", errProtocol, size, metaSize)
	}
	_, err = r.Discard(headSize)
	return metaSize, size - metaSize, err
}

func (f *frame) readMeta(r *bufio.Reader, size int) (err error) {
	var meta []byte
	if size <= r.Size() {
		meta, err = r.Peek(size)
		_, _ = r.Discard(len(meta))
	} else if meta, err = io.ReadAll(io.LimitReader(r, int64(size))); err == nil && len(meta) < size {
		err = io.EOF
	}
	if err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(meta, &f.meta); err != nil {
		return fmt.Errorf("%w: a frame's meta: %w", errProtocol, err)
	}
	return nil
}

func (f *frame) readBody(r *bufio.Reader, size, limit int) error {
	attachment := int(f.meta.GetAttachmentSize())
	switch {
	case size > limit:
		f.fault = fmt.Errorf("a body of %d bytes is past the limit of %d", size, limit)
	case attachment < 0 || attachment > size:
		f.fault = fmt.Errorf("a body of %d bytes has an attachment of %d", size, attachment)
	}
	if f.fault != nil {
		_, err := r.Discard(size)
		return err
	}
	memory, err := receive(r, size)
	if err != nil {
		return err
	}
	f.body = split(memory, size-attachment)
	if kind := transport.Compression(f.meta.GetCompression()); kind != transport.Uncompressed && len(f.body.Message) > 0 {
		if f.body.Message, err = unpack(f.body.Message, kind, limit-attachment); err != nil {
			f.body, f.fault = nil, fmt.Errorf("a compressed message: %w", err)
		}
	}
	return nil
}
