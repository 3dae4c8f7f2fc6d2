package snapshot

// This file carries the coordinator's rounds on a controller's actions.
//
// Every keeper is a worker. The first keeper of the roster runs the controller, and the next ones do while it cannot be
// reached. The keepers need not agree on that: a controller that lacks some of them decides nothing that matters.

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"rankcall/engine/snapshot/internal/coordinator"
	"rankcall/engine/snapshot/internal/link"
)

const (
	roundAction = "snapshot.round"
	// candidates is how many keepers may run the controller.
	candidates = 3
	// busyWait is how long a keeper puts off its report for news that is on its way.
	busyWait     = 200 * time.Millisecond
	roundTimeout = 2 * time.Second
	// silenceLimit is longer than any round, so a controller or a worker that is silent for so long is cut off.
	silenceLimit = roundTimeout + time.Second
)

// rounds is a keeper's part in the rounds of one roster. The keeper's lock guards the fields that change.
type rounds struct {
	keeper  *Keeper
	network *network
	roster  *coordinator.Roster // Only for takePart, which replaces it. The goroutines have their own.
	self    int
	id      string // A hash of the job and the roster, so that only keepers which agree on both meet.
	ctx     context.Context
	stop    func()

	heardAt time.Time // When the last directive came.
	// exchanges counts the round that the keeper leads and the directives that it is answering.
	exchanges int

	wanted     bool // A keeper has asked for the controller, which has neither started nor failed yet.
	controller link.Controller
	failure    error
}

// takePart makes sure that the keeper is in the rounds of a roster, and in no others. The lock is held.
func (k *Keeper) takePart(roster *coordinator.Roster, self int) {
	if r := k.rounds; r != nil {
		if r.network == k.network && r.self == self && (r.roster == roster || r.roster.Equal(roster)) {
			r.roster = roster // The next comparison is then quick.
			return
		}
		r.stop()
		k.rounds = nil
	}
	if len(roster.Addresses) == 1 || k.network == nil || !k.network.isOwn(roster.Addresses[self]) {
		return
	}
	encoded, _ := json.Marshal([]any{k.job, roster}) // Strings and numbers cannot fail.
	r := &rounds{keeper: k, network: k.network, roster: roster, self: self, id: fmt.Sprintf("%x", sha256.Sum256(encoded))}
	r.ctx, r.stop = context.WithCancel(k.lifetime)
	k.rounds = r
	k.start(func() { r.follow(roster) })
	if self < candidates {
		k.start(func() { r.lead(roster) })
	}
}

// drain lets the last round of a job that has finished reach everyone, before this keeper hangs up.
func (r *rounds) drain() {
	if context.Cause(r.ctx) == errFinished {
		ctx, cancel := context.WithTimeout(context.Background(), silenceLimit)
		defer cancel()
		r.keeper.mu.Until(ctx, func() bool { return r.exchanges == 0 })
	}
}

// exchange counts an exchange until the returned function is called.
func (r *rounds) exchange() (done func()) {
	r.keeper.mu.Lock()
	defer r.keeper.mu.Unlock()
	r.exchanges++
	return func() { r.keeper.mu.Change(func() { r.exchanges-- }) }
}
