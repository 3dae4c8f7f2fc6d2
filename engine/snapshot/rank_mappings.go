package snapshot

import (
	"errors"
	"maps"
	"os"
	"slices"

	"rankcall/engine/snapshot/internal/local"
	"rankcall/engine/snapshot/internal/shm"
)

// mappings is a rank's mappings of the keeper's buffers. They are kept from step to step, because mapping gigabytes anew
// would take longer than copying them.
type mappings struct {
	byBuffer map[uint64]*shm.Window
	writable uint64 // The buffer of the open step, or zero.
	// retired has the windows of buffers that the keeper has freed, which have no pages. A program may have kept a span,
	// so they stay mapped, and later buffers take their addresses.
	retired []*shm.Window
}

func (m *mappings) ids() []uint64 { return slices.Collect(maps.Keys(m.byBuffer)) }

// open returns the start of the buffer that the keeper has answered with, ready to be written.
func (m *mappings) open(call *local.Call, size int64) ([]byte, error) {
	id := call.Answer.Buffer
	if m.byBuffer[id] == nil {
		window, err := m.mapFile(call.Files[0], call.Answer.Length)
		if err != nil {
			return nil, err
		}
		if m.byBuffer == nil {
			m.byBuffer = map[uint64]*shm.Window{}
		}
		m.byBuffer[id] = window
	}
	m.writable = id
	return m.byBuffer[id].Unprotect(size)
}

func (m *mappings) mapFile(file *os.File, length int64) (*shm.Window, error) {
	for i, window := range m.retired {
		if window.Length() >= length {
			m.retired = slices.Delete(m.retired, i, i+1)
			return window, window.Remap(file, length)
		}
	}
	return shm.Map(file, length)
}

// close makes the buffer of the open step read-only.
func (m *mappings) close() error {
	if window := m.byBuffer[m.writable]; window != nil {
		if err := window.Protect(); err != nil {
			return err
		}
	}
	m.writable = 0
	return nil
}

// forget retires the windows of buffers that the keeper has freed.
func (m *mappings) forget(ids []uint64) {
	for _, id := range ids {
		if window := m.byBuffer[id]; window != nil {
			m.retired = append(m.retired, window)
			delete(m.byBuffer, id)
		}
	}
}

func (m *mappings) unmap() {
	m.forget(m.ids())
	for _, window := range m.retired {
		window.Unmap()
	}
	m.retired = nil
}

// detach puts private memory in the place of every buffer.
func (m *mappings) detach() (err error) {
	m.forget(m.ids())
	for _, window := range m.retired {
		err = errors.Join(err, window.Detach())
	}
	return err
}

// abandonOpen puts private memory in the place of the open step's buffer, and never unmaps that.
func (m *mappings) abandonOpen() error {
	window := m.byBuffer[m.writable]
	if window == nil {
		return nil
	}
	delete(m.byBuffer, m.writable)
	return window.Detach()
}
