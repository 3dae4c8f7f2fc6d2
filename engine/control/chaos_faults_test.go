package control

import "time"

// health says whether faults excuse a rank that is blamed. A single mild fault is no excuse.
type health struct {
	lastMild     time.Duration
	excusedUntil time.Duration
}

const (
	mildFault   = 300 * time.Millisecond
	severeFault = 4 * time.Second
	// faultAftereffect is how long after a fault it may still cause a rank to be blamed.
	faultAftereffect = 2 * chaosHeartbeatTimeout
)

func (c *chaos) excuse(h *health, lasts time.Duration) {
	h.excusedUntil = max(h.excusedUntil, c.now+lasts+faultAftereffect)
}

// disturb returns the length of a fault that is mild or severe, by chance.
func (c *chaos) disturb(h *health) time.Duration {
	if c.chance(0.6) {
		c.noteMildFault(h)
		return c.between(0, mildFault)
	}
	lasts := c.between(mildFault, severeFault)
	c.excuse(h, lasts)
	return lasts
}

func (c *chaos) noteMildFault(h *health) {
	if c.now < h.lastMild+chaosTimeout+mildFault {
		c.excuse(h, mildFault)
	}
	h.lastMild = c.now
}

func (c *chaos) resetLink(r *chaosRank, _ *chaosController) {
	if w := r.worker; w.socket != nil && !w.dead {
		c.noteMildFault(&r.health)
		w.socket.reset()
	}
}

func (c *chaos) delay(r *chaosRank, _ *chaosController) {
	r.delayedUntil = max(r.delayedUntil, c.now+c.disturb(&r.health))
}

func (c *chaos) stallWorker(r *chaosRank, _ *chaosController) {
	r.worker.stoppedUntil = max(r.worker.stoppedUntil, c.now+c.disturb(&r.health))
}

func (c *chaos) stallController(_ *chaosRank, k *chaosController) {
	excuse := &k.health
	if len(c.controllers) == 1 { // With nowhere else to go, its workers stay however long it takes.
		excuse = &health{}
	}
	from := max(k.stoppedUntil, c.now)
	k.stoppedUntil = max(from, c.now+c.disturb(excuse))
	if k.running != nil {
		k.running.stopped += k.stoppedUntil - from
	}
}

func (c *chaos) crashWorker(r *chaosRank, _ *chaosController) {
	if w, down := r.worker, c.between(0, time.Second); !w.dead {
		c.excuse(&r.health, down)
		w.kill(c.chance(0.3))
		c.after(down, func() { c.startWorker(w.core.rank) })
	}
}

func (c *chaos) crashController(_ *chaosRank, k *chaosController) {
	if !k.dead {
		k.restart(c.chance(0.3))
	}
}

// partition cuts some or all ranks off from one controller, and may cut the others off from the rest.
func (c *chaos) partition(_ *chaosRank, k *chaosController) {
	lasts, share, bothWays := c.between(mildFault, severeFault), 1.3*c.rand.Float64(), c.chance(0.5)
	for i := range c.ranks {
		r, far := &c.ranks[i], c.chance(share)
		for address := range r.cutUntil {
			if far && address == k.address || !far && bothWays && address != k.address {
				r.cutUntil[address] = max(r.cutUntil[address], c.now+lasts)
			}
		}
		if far || bothWays {
			c.excuse(&r.health, lasts)
		}
	}
}

// keepInjecting makes faults until the script has run out.
func (c *chaos) keepInjecting() {
	if c.now > c.faultsEndAt {
		c.actionsLeft = 0
	}
	if c.actionsLeft > 0 {
		c.injectFault()
		c.after(c.between(0, 2*c.faultGap), c.keepInjecting)
	}
}

func (c *chaos) injectFault() {
	c.lastFault = c.now
	faults := []struct {
		name   string
		inject func(*chaosRank, *chaosController)
	}{
		{"resets", c.resetLink}, {"resets", c.resetLink}, {"delays", c.delay}, {"partitions", c.partition},
		{"worker stalls", c.stallWorker}, {"controller stalls", c.stallController},
		{"worker crashes", c.crashWorker}, {"controller crashes", c.crashController},
	}
	fault := faults[c.rand.IntN(len(faults))]
	rank, k := c.rand.IntN(len(c.ranks)), c.controllers[c.rand.IntN(len(c.controllers))]
	c.log("fault: %s (rank %d, %s)", fault.name, rank, k.name)
	c.tally[fault.name]++
	fault.inject(&c.ranks[rank], k)
}
