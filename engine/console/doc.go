// Package console lets an operator see and steer a guarded job, knowing only its directory.
//
// A [Console] runs beside the controller of each attempt. It has two listeners:
//
//   - The page's, in plain HTTP, has all that a controller's status address has. Its status also tells of snapshots,
//     checkpoints, and earlier attempts. By default it is on loopback, under a secret path.
//   - The command's, in TLS, has the status and takes a [Command]. The console only queues commands. Its owner carries
//     them out, because that needs the training framework.
//
// A [Client] finds the second through the job's directory, whose permissions so decide who may do what:
//
//	.rankcall/console-ATTEMPT.json        the address, the certificate, and a token for the status
//	.rankcall/console-ATTEMPT.owner.json  the same with a token for commands too; only the job's user can read it
//	.rankcall/history.json                what the next attempt goes on with: step times, and the page's address
//
// A client trusts only the certificate in its file, so a token never reaches a stranger that has taken over the port.
//
// A console must never hold up or fail a job. So it touches the directory only in the background, and only warns if it
// cannot.
package console
