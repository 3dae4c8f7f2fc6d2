package control

import "context"

// WaitForEvent returns once [Controller.NextEvent] has an event to give, and takes none.
func (c *Controller) WaitForEvent(ctx context.Context) error {
	return c.await(ctx, func() bool { return len(c.hub.events.events) > 0 || c.hub.events.dropped > 0 })
}
