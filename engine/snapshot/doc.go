// Package snapshot keeps a job's state in memory that outlives its ranks, with parity on other machines.
//
// Each machine has a [Keeper]. In each recorded step, a [Rank] copies its pieces straight into its keeper's shared
// memory. After a restart it asks for the newest [Generation], and reads its pieces from whichever machine has them.
//
// # Glossary
//
//	piece       Named bytes, and the ranks that hold the same.
//	span        The part of a piece that one rank copies.
//	generation  All pieces of one step. It is committed once every keeper has stored its part.
//	part        One machine's share of a generation: its data, its manifest and its parity.
//	draft       The generation that is being written. A keeper has one at most.
//	role        A machine's place in a generation. Another keeper takes it over if the machine is lost.
//	group       Up to 8 roles that share parity. Any one of them may be lost.
//	roster      The world size and the keepers' addresses, which all ranks of a run give alike.
//	run         One start of the job, from the moment all its ranks have joined until one leaves.
//	turn        The number of a call of Begin in its run.
//	round       One action of the controller: a directive to every keeper, and a report from each.
//	hold        A reader's claim on a generation, which keeps it on every machine.
//
// # Why no state is lost
//
// A keeper drops a generation only when a directive says that a newer one is committed, and the coordinator says that
// only when every keeper has reported the newer one as stored. The coordinator is a pure function of one round's
// reports, so it has nothing to lose. When a run forms, it looks at the parts that the keepers really have, and takes
// the newest generation that lacks at most one role in each group.
//
// # Why no state is falsified
//
// A buffer becomes part of a generation only through its rank's Commit. The buffer of a rank that leaves without that is
// freed and never used again, so what a rank from before a restart writes late goes nowhere. Every request for bytes
// names its generation, whose id no other run has, and the reader compares each piece with the checksum that was taken
// when it was committed.
//
// # The code
//
// This package is the shell, with the sockets, goroutines and clocks. The first four packages below have none, and the
// simulation runs them as they are.
//
//	internal/layout       where every byte of a generation is
//	internal/parity       computing parity, and recovering from it
//	internal/coordinator  the decisions that concern all keepers
//	internal/machine      the keeper's core: the decisions of one machine
//	internal/shm          shared memory
//	internal/local        the socket between a keeper and its ranks and readers
//	internal/link         the TCP links between keepers
//	internal/frame        the messages of both
//
// The files of this package are named for the end that they serve:
//
//	keeper.go                the Keeper: its lock, its tasks and its end
//	keeper_config.go         its settings
//	keeper_neighbours.go     taking over from, and giving way to, the other keepers of the host
//	keeper_local.go          serving a local connection
//	keeper_rank.go           the requests of a rank
//	keeper_reader.go         the requests of a reader
//	keeper_network.go        answering other keepers
//	keeper_peers.go          asking them
//	keeper_rounds.go         taking part in the rounds of a roster
//	keeper_controller.go     calling them
//	keeper_worker.go         answering them
//
//	rank.go                  the Rank: joining and leaving
//	rank_step.go             recording a step
//	rank_pieces.go           declaring pieces
//	rank_mappings.go         its mappings of the keeper's memory
//	generation.go            reading
//	generation_locations.go  reading the machine's own pieces without a request for each
//	client.go                calls for a program that is no rank
//
//	shared.go                the limits and errors of all ends
package snapshot
