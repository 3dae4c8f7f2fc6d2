// Package liveness tells a controller which ranks are dead, and when training has stopped moving.
//
// The [FailureDetector] finds the ranks that have been silent or disconnected for too long. The [StallDetector]
// notices that the slowest rank is alive but makes no progress, for its limit or for far longer than the job's pace.
// Both are given times from a [Clock] that leaves out the controller's own pauses, so that no rank is blamed for those.
//
// The detectors only decide, and the controller acts on what they say. Nothing here does I/O or is safe for
// concurrent use.
package liveness
