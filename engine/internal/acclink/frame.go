package acclink

import (
	"fmt"

	"rankcall/engine/action"
)

// Frame is one message on a link.
type Frame struct {
	Type action.MessageType
	// Seq counts a sender's frames. Nothing is matched by it.
	Seq uint32
	// Stamp is the field that MindIO reserves for a checksum and never reads. Our own ends put a time in it.
	Stamp uint32
	Body  []byte
}

// AppendHeader appends the bytes that go before f.Body.
func (f Frame) AppendHeader(b []byte) []byte {
	b = le.AppendUint16(b, uint16(f.Type))
	b = le.AppendUint16(b, 0) // A result, which no peer reads.
	b = le.AppendUint32(b, uint32(len(f.Body)))
	b = le.AppendUint32(b, f.Seq)
	return le.AppendUint32(b, f.Stamp)
}

// Decoder cuts one link's bytes into frames. The zero value is ready, and holds no memory between frames.
type Decoder struct {
	// ReleasePages makes the decoder return the memory of a large buffer to the system as soon as it is done with it.
	// Otherwise the buffers of many links pile up, at about twice the size of their frames, until the next collection.
	ReleasePages bool

	partial []byte // What has arrived of an unfinished frame, header included.
}

// Feed takes the link's next bytes, cut anywhere, and delivers each frame that they complete. A frame's body is
// valid only during deliver. Feed stops at deliver's first error or at a header that claims more than maxBody
// bytes; the rest of data is then dropped, so the link is of no further use.
func (d *Decoder) Feed(data []byte, maxBody int, deliver func(Frame) error) error {
	if len(d.partial) > 0 {
		data = d.fill(HeaderSize, data)
		if len(d.partial) < HeaderSize {
			return nil
		}
		size, err := frameSize(d.partial, maxBody)
		if err != nil {
			d.partial = nil
			return err
		}
		data = d.fill(size, data)
		if len(d.partial) < size {
			return nil
		}
		whole := d.partial
		d.partial = nil
		err = deliver(parseFrame(whole, size))
		d.release(whole)
		if err != nil {
			return err
		}
	}
	for len(data) >= HeaderSize {
		size, err := frameSize(data, maxBody)
		if err != nil {
			return err
		}
		if len(data) < size {
			break
		}
		if err := deliver(parseFrame(data, size)); err != nil {
			return err
		}
		data = data[size:]
	}
	d.partial = append(d.partial, data...)
	return nil
}

// fill moves bytes from data until the partial frame has size of them, and returns what is left.
func (d *Decoder) fill(size int, data []byte) []byte {
	n := min(max(size-len(d.partial), 0), len(data))
	if needed := len(d.partial) + n; needed > cap(d.partial) {
		// Doubling keeps the copying linear. Growing by what has arrived means that a false length costs no memory.
		outgrown := d.partial
		d.partial = append(make([]byte, 0, min(2*needed, size)), outgrown...)
		d.release(outgrown)
	}
	d.partial = append(d.partial, data[:n]...)
	return data[n:]
}

func frameSize(header []byte, maxBody int) (int, error) {
	claimed := le.Uint32(header[4:])
	if int64(claimed) > int64(maxBody) {
		return 0, fmt.Errorf("a frame claims a body of %d bytes; the limit is %d", claimed, maxBody)
	}
	return HeaderSize + int(claimed), nil
}

func parseFrame(b []byte, size int) Frame {
	return Frame{
		Type: action.MessageType(int16(le.Uint16(b))), Seq: le.Uint32(b[8:]), Stamp: le.Uint32(b[12:]),
		Body: b[HeaderSize:size:size],
	}
}
