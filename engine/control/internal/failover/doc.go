// Package failover decides which of a job's controllers is in command.
//
// Controllers never talk to each other, and there is no quorum or lease. A controller takes command by choosing a
// [wire.Term] above all that its workers have seen, and each worker refuses any term older than the newest it knows,
// its fence. Workers carry their fences to the other controllers, which is how an old one learns that it is superseded.
//
// [Election] is the controller's side. [Follower] is the worker's, and [Route] picks the address that the worker
// dials next. Nothing here does I/O, reads a clock or is safe for concurrent use.
package failover
