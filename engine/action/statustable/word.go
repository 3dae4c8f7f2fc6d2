package statustable

// Word is the status word of one rank, in which all its events are recorded. It only changes atomically, so one
// load is a consistent view. The zero Word is a rank that no action has targeted, and rejects callbacks and
// replies.
//
//	bits  0-30  status of the last reply
//	     31-46  sn of the last action that targeted the rank
//	     47-48  callback: closed, awaited, sent, failed
//	     49-50  reply: closed, awaited, in its hook, settled
//	     51     down: declared lost, and not back since
//	     52     lost: was down at some time in the rank's last action
//	     53-54  link: up, or down with one of three kinds of evidence
//	     55     the link has changed since the rank was armed or the waiter last looked
//	     56-63  generation
//
// The generation rises each time the rank starts to await a reply. It keeps a hook that outlives its action from settling
// a later reply, unless the generation has meanwhile risen by a multiple of 256.
type Word uint64

const (
	statusMask Word = 1<<31 - 1

	snShift      = 31
	snMask  Word = 0xffff << snShift

	callbackAwaited Word = 1 << 47
	callbackSent    Word = 2 << 47
	callbackFailed  Word = 3 << 47
	callbackMask    Word = 3 << 47

	replyAwaited Word = 1 << 49
	replyInHook  Word = 2 << 49
	replySettled Word = 3 << 49
	replyMask    Word = 3 << 49

	down Word = 1 << 51
	lost Word = 1 << 52

	linkShift        = 53
	linkMask    Word = 3 << linkShift
	linkChanged Word = 1 << 55

	generationOne  Word = 1 << 56
	generationMask Word = 0xff << 56
)

// Link is what the transport last said of its connection to a rank.
type Link int32

const (
	LinkUp Link = iota
	// The link has ended. These are in the order of action.ExitEvidence.
	LinkDownExitUnknown
	LinkDownExitLikely
	LinkDownExitCertain
)

// AwaitsCallback reports that the rank's callback has not come.
func (w Word) AwaitsCallback() bool { return w&callbackMask == callbackAwaited }

// Sent reports that the last callback was a success.
func (w Word) Sent() bool { return w&callbackMask == callbackSent }

// SendFailed reports that the last callback was a failure.
func (w Word) SendFailed() bool { return w&callbackMask == callbackFailed }

// AwaitsReply reports that the rank's reply has not come.
func (w Word) AwaitsReply() bool { return w&replyMask == replyAwaited }

// Answered reports that a reply has come, whether or not its hook has returned.
func (w Word) Answered() bool { return w&replyInHook != 0 }

// InHook reports that a reply has come and its hook has not returned.
func (w Word) InHook() bool { return w&replyMask == replyInHook }

// Settled reports that a reply has come and its hook has returned.
func (w Word) Settled() bool { return w&replyMask == replySettled }

// AwaitsBoth reports that neither the callback nor the reply has come.
func (w Word) AwaitsBoth() bool { return w&(callbackMask|replyMask) == callbackAwaited|replyAwaited }

// Lost reports that the rank was declared lost before or during its last action.
func (w Word) Lost() bool { return w&lost != 0 }

// Link is the state of the rank's link, which lasts from one action to the next.
func (w Word) Link() Link { return Link(w & linkMask >> linkShift) }

// LinkChanged reports that the link has had an event in this action that the waiter has not taken.
func (w Word) LinkChanged() bool { return w&linkChanged != 0 }

// Status is the status of the last reply, if the rank has answered.
func (w Word) Status() int32 { return int32(w & statusMask) }

// SameReply reports that two answered words of one rank hold the same status from the same round.
func (w Word) SameReply(other Word) bool { return (w^other)&(generationMask|statusMask) == 0 }

func (w Word) sn() uint16 { return uint16(w & snMask >> snShift) }

// with replaces the bits under mask.
func (w Word) with(mask, bits Word) Word { return w&^mask | bits }
