package ps

import (
	"cmp"
	"slices"

	"rankcall/engine/internal/brpc"
	"rankcall/engine/internal/errs"
	"rankcall/engine/transport"
)

// DefaultMaxBodySize is the limit that Paddle's parameter server sets for itself. It is also the default size of a
// queue.
const DefaultMaxBodySize = 300 << 20

func newSettings(options transport.Options) (*brpc.Settings, error) {
	if options.MaxBodySize == 0 {
		options.QueueSize = cmp.Or(options.QueueSize, DefaultMaxBodySize)
		// A smaller queue lowers the limit, as far as the transport's own default.
		options.MaxBodySize = min(DefaultMaxBodySize, max(options.QueueSize, transport.DefaultMaxBodySize))
	}
	return brpc.NewSettings(options)
}

// checkAddresses returns a trimmed copy of a list in which every peer must have an address.
func checkAddresses(role string, addresses []string, settings *brpc.Settings) ([]string, error) {
	addresses, err := settings.CheckTable(role, addresses)
	if absent := slices.Index(addresses, ""); absent >= 0 {
		return nil, errs.Argument("%s %d has no address", role, absent)
	}
	return addresses, err
}

// describe returns the settings of each table on which all ends must agree.
func (t *Tables) describe() map[uint32]string {
	settings := map[uint32]string{}
	for id, spec := range t.specs {
		settings[id] = spec.Describe()
	}
	return settings
}
