package action

import (
	"slices"
	"strings"
	"time"

	"rankcall/engine/internal/errs"
)

// Policy says how an action treats ranks in trouble. The zero Policy stands for a default.
type Policy int32

const (
	// MindIO offers groups and makes retries one after another, and gives up on all ranks together.
	MindIO Policy = iota + 1
	// Isolate lets no rank's trouble cost the others anything.
	Isolate
	// FailFast is Isolate, but ends the action as soon as it cannot succeed.
	FailFast
)

var policyNames = []string{"default", "mindio", "isolate", "fail_fast"}

func (p Policy) String() string { return nameOf(policyNames, p) }

// settingPadding is the characters that scripts and editors leave around the value of a setting.
const settingPadding = " \t\r\n\"'"

// ParsePolicy reads a policy's name in any case, with "-" for "_" and white space or quotes around it. Empty
// text is the zero Policy.
func ParsePolicy(text string) (Policy, error) {
	name := strings.ReplaceAll(strings.ToLower(strings.Trim(text, settingPadding)), "-", "_")
	if name == "" {
		return 0, nil
	}
	if index := slices.Index(policyNames, name); index >= 0 {
		return Policy(index), nil
	}
	return 0, errs.Argument("policy %.64q is not mindio, isolate or fail_fast", text)
}

func (p Policy) check() error {
	if p < 0 || p > FailFast {
		return errs.Argument("policy %d is not mindio (1), isolate (2) or fail_fast (3)", p)
	}
	return nil
}

// The budgets that all policies share.
const (
	maxAttempts  = 4 // Sends to a rank whose callbacks fail, in one round.
	maxRefusals  = 3 // Calls of a send function that refuses, in one attempt.
	refusalPause = 2 * time.Second
)

// A strategy carries out the rounds of one policy.
type strategy interface {
	// begin starts a round for these ranks, whose events are cleared.
	begin(ranks []int32)
	// next returns the round's next command, or nil once the round is over.
	next(now time.Duration) *Command
	// refused tells the strategy that the send function refused the last offer.
	refused(now time.Duration)
}
