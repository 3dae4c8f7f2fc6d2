// Package console lets an operator see and steer a guarded job, knowing only its directory.
//
// A [Console] runs beside the controller of each attempt. It has two listeners:
//
//   - The page's listener serves, in plain HTTP, all that a controller's status address does. Its status also covers
//     snapshots, checkpoints and earlier attempts. By default it is on loopback, under a secret path.
//   - The command's listener serves the status and takes a [Command], over TLS. The console only queues commands. The
//     program that opened it carries them out, because that needs the training framework.
//
// A [Client] finds the command's listener through these files in the job's directory, so their permissions decide who
// may do what:
//
//	.rankcall/console-ATTEMPT.json        the address, the certificate, and a token for the status
//	.rankcall/console-ATTEMPT.owner.json  the same with a token for commands too; only the job's user can read it
//	.rankcall/history.json                what the next attempt goes on with: step times, and the page's address
//
// A client trusts only the certificate in its file, so a token never reaches another program that has taken over the
// port.
//
// A console must never hold up or fail a job. So it touches the directory only in the background, and only warns if it
// cannot.
package console
