package table

// Memory limits the rows of all of one server's tables.
type Memory struct{ limit int64 }

// NewMemory returns a limit of this many bytes. Zero follows the memory that the machine has left, and a negative number
// is no limit.
func NewMemory(limit int64) *Memory { return &Memory{limit} }
