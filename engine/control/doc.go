// Package control has a controller and workers that run actions over TCP, with or without TLS, and tell a dead rank
// from a slow one.
//
// A [Controller] listens, and the [Worker] of each rank connects to it. [Controller.Call] sends an action to the
// ranks, their handlers run it, and the report says how it went on each. Both ends speak MindIO TFT's wire, so a
// Controller drives real MindIO processors and a real MindIO controller drives a Worker. Between our own two ends
// there are also named actions, ids, faults, progress and failover.
//
// # Glossary
//
//	job          One training job: its ranks and its controllers.
//	rank         A numbered place in the job. The world is all the ranks.
//	worker       Our end of a rank. A processor is MindIO's own end of a rank.
//	incarnation  A random string that names one life of a worker or a controller.
//	action       One request to some ranks, and their answers. One runs at a time.
//	serial       The number of an action on its controller, counted from 1.
//	id           The caller's name for an action, which makes it safe to call again.
//	action key   An id with the action's name and a digest of one rank's payload.
//	run          One execution of a handler in one worker.
//	withdrawal   The message that an action no longer waits for a rank.
//	recalled     Marks an answer that came from an earlier run of the same id.
//	restarted    Marks a rank whose earlier process may have run the same id too.
//	member       The controller's record of a rank. Its peer is its connection.
//	pending      A connection that has not been given a rank yet.
//	present      A rank that is connected or reconnecting. Actions wait only for these.
//	grace        How long a rank whose link broke has to reconnect.
//	stall        The slowest rank is alive, but its step and phase do not change.
//	overdue      The same, for far longer than the job's pace so far. It is only a warning.
//	work         The part of a step in which a rank waits neither for other ranks nor for a CPU.
//	straggler    A rank whose work has been well above the others' for many steps.
//	term         One controller's time in command, ordered by its epoch.
//	position     An epoch and a serial: a point in the job's sequence of actions.
//	fence        The newest term that a worker knows. It obeys no older term.
//	standby      Another controller in a worker's list of addresses.
//	quorum       How many ranks must be connected for a call, where there are standbys.
//	standing     The message that tells a worker whether its controller is in command.
//	probe        A short connection on which a worker shows its fence to another
//	             controller, and asks for its standing.
//
// # When a rank is lost
//
// The controller keeps each rank in one of four states, its [Presence]:
//
//	         joins                    its link breaks
//	Absent --------> Connected ------------------------> Reconnecting
//	                  ^     |  <------------------------      |
//	                  |     |    the same process rejoins     |
//	     joins again  |     | silent for the                  | the grace
//	                  |     | heartbeat timeout               | passes
//	                  |     v                                 |
//	                  +--- Lost <-----------------------------+
//
// The FailureDetector in internal/liveness holds these states and finds the deadlines that have passed. The rank is
// then declared lost by declareLost in controller_liveness.go, which raises [EventLost] and stops the running action
// from waiting for the rank. A new process that takes over a reconnecting rank also passes it through Lost, at
// once. A rank that keeps beating is never lost, however slow it is to answer.
//
// # Why an id runs once
//
// Every call reaches a handler only through the worker's ResultCache, in internal/once. The cache outlives
// connections and controllers, holds the last [RememberedIDs] ids and all that still run, and starts no handler for
// an id that it holds. A repeat gets the first run's result. So the guarantee needs no disk, and nothing from the
// controller. A restarted worker has an empty cache and does run the id again; the RestartTracker in internal/once
// makes the report say so.
//
// # Why an action that has ended does not act later
//
// A call waits in the worker's RunQueue until the earlier run of its name has ended. Until its handler begins, the
// worker drops it at any sign that the action is over: a withdrawal, a newer call or the end of the link. The worker
// reads all that has reached its socket before it begins a handler (worker_socket.go), and it begins none if the
// controller has been silent for three heartbeats. Dropping loses nothing, because one of our controllers that still
// waits sends the call again. A handler that has begun is cancelled only on its controller's word.
//
// # Who is in command
//
// A controller has one of three roles, its [Role], and only ever moves to the right:
//
//	         more than half of the world                a worker shows
//	         is connected, or a call has its            a fence that is
//	         quorum and any rank present                newer than its term
//	waiting ------------------------------> commanding --------------------> superseded
//
// # One failover, step by step
//
// Every worker lists the controllers A and B. A is in command, and calls an action with the id "save-7".
//
//  1. Rank 0 gets the call, and its handler starts. A is cut off before the call reaches rank 1.
//  2. Each worker sees its link break or A fall silent, and dials B (failover.Follower, failover.Route).
//  3. Each worker's introduction carries its fence, which is A's term, and the ids that it remembers. B copies the
//     ids into its rank logs (controller_join.go), so [Controller.Recent] shows "save-7" on rank 0.
//  4. Once more than half of the world is connected, B takes command with a term above every fence
//     (failover.Election). It sends its standing, and the workers raise their fences. A can no longer command them.
//  5. B's program calls "save-7" again. Rank 0 finds the id in its cache, and answers with the result of the first
//     run, marked as recalled. Rank 1 runs the action for the first time (worker_run.go).
//  6. The workers keep probing A. If A comes back, the first probe shows it a newer fence. A is superseded, and its
//     calls fail with [ErrSuperseded] (controller_failover.go).
//
// # The code
//
// Each end is a shell round a core. The shell has the sockets, goroutines and lock. The core is a state machine with
// no socket and no clock, so the simulation in the chaos tests can run it on fake time. The cores leave their
// decisions to five internal packages, which take plain values:
//
//	internal/wire       encodes and decodes the frames
//	internal/liveness   finds the ranks that are lost, and stalls
//	internal/straggler  times a rank's work, and finds the ranks that the others wait for
//	internal/once       runs an id once and a name in turn, and decides the mark "restarted"
//	internal/failover   decides who is in command, and whom a worker dials
//
// The files of this package are named for the end that they serve:
//
//	controller.go             the shell: the Controller and its methods
//	controller_config.go      its settings, their defaults and their checks
//	controller_core.go        the core's state, and what each frame does to it
//	controller_peer.go        one connection, from accepting it to closing it
//	controller_join.go        whether a connection gets its rank
//	controller_liveness.go    declaring a rank lost, and reporting a stall
//	controller_stragglers.go  reporting a straggler
//	controller_failover.go    taking command, and stepping down
//	controller_call.go        a Call and its checks
//	controller_action.go      running an action, and its report
//	controller_events.go      the events and their queue
//	controller_status.go      Status and Recent
//	controller_json.go        reading a Status from JSON
//	controller_http.go        /status, /recent and /metrics
//
//	worker.go                 the shell: the Worker and its settings
//	worker_conn.go            dialling, reading and writing
//	worker_socket.go          knowing that nothing is left unread
//	worker_handlers.go        setting handlers and starting them
//	worker_signal.go          a handler that signals the host's main thread
//	worker_failover.go        watching the controller, and probing the standbys
//	worker_cpu_wait.go        how long the loop has waited for a CPU
//	worker_core.go            the core's state; joining, heartbeats and faults
//	worker_run.go             a call, from its frame to its answer
//
//	shared.go                 the limits and errors of both ends
package control
