// Package recovery decides when a job's ranks are started again in place, and tells their supervisors.
//
// A supervisor stands in each rank's place, and runs the rank as its child. It cannot use this library, because Go
// does not survive a fork. So each machine has a [Relay], with which its supervisors exchange lines of JSON over a
// Unix socket. The first machine's relay also runs the coordinator, on a controller whose workers are the relays.
//
// # Glossary
//
//	attempt    One start of all ranks. The first has the number 0.
//	guarded    Said of a rank from the start of its training until the normal end of that, across restarts.
//	trouble    A sign that an attempt has failed, or that the job is to end.
//	directive  What all supervisors are to do now: run an attempt, kill it, or let the job end.
//	round      One action of the controller: the directive to every relay, and a summary from each.
//
// # One recovery, step by step
//
//  1. Rank 2 dies. Its supervisor reports that as a trouble. The other ranks' collectives break, and
//     their supervisors send those errors as consequences.
//  2. The relays raise a fault, which makes the coordinator call a round at once.
//  3. The coordinator takes the trouble of the highest precedence as the cause, and directs "kill".
//  4. Each supervisor kills its child's process group, and says when that is gone.
//  5. Once all have, the coordinator directs "run" for the next attempt. So two attempts never overlap.
//
// Directives, summaries and troubles name their attempt, so one that is repeated or late does no harm.
//
// # The code
//
//	internal/decide  the messages, and the decisions of a relay and of the coordinator, without I/O
//	relay.go         the Relay: its settings, its rounds and its end
//	supervisors.go   its Unix socket
//	coordinator.go   calling the rounds
package recovery
