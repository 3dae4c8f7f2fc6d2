package action

import (
	"cmp"

	"go.uber.org/zap"

	"rankcall/engine/internal/errs"
)

// Config is what stays the same for an engine's whole life. The zero Config speaks MindIO's protocol.
type Config struct {
	// Protocol, unless nil, replaces MindIO's.
	Protocol *Protocol
	// Policy applies to actions that name no policy. Zero means [Isolate].
	Policy Policy
	// Logger gets an entry for each action and for each change in its links, and none for a callback or reply.
	// Nil logs nothing.
	Logger *zap.Logger
}

// Checked returns a copy of c with its defaults filled in, or says which rule it breaks. [NewMachine] needs such a
// copy.
//
// Unstable: exported for this module's own use, and may change in any release.
func (c Config) Checked() (Config, error) {
	if err := c.Policy.check(); err != nil {
		return Config{}, err
	}
	if c.Protocol != nil {
		protocol, err := c.Protocol.checked()
		if err != nil {
			return Config{}, err
		}
		c.Protocol = &protocol
	}
	c.Policy = cmp.Or(c.Policy, Isolate)
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	return c, nil
}

// EffectiveProtocol returns c.Protocol or, if that is nil, MindIO's protocol for this value of [TimeLimitVariable].
//
// Unstable: exported for this module's own use, and may change in any release.
func (c Config) EffectiveProtocol(timeLimit string) Protocol {
	if c.Protocol != nil {
		return *c.Protocol
	}
	return MindIOProtocol(timeLimit)
}

// CheckWorld returns an error unless world is a number of ranks that an engine accepts.
//
// Unstable: exported for this module's own use, and may change in any release.
func CheckWorld(world int) error {
	if world < 1 || world > MaxWorld {
		return errs.Argument("the world has 1 to %d ranks, not %d", MaxWorld, world)
	}
	return nil
}
