// Package straggler finds the ranks that the others wait for.
//
// In synchronous training every rank's step takes equally long, so the time of a step shows nothing. What differs is
// its work: the time in which the rank was not waiting. Each worker measures that with a [Stopwatch], and its beats
// carry the result. The controller's [Detector] compares the ranks step by step, so a step that is long for all of
// them counts against none.
//
// Nothing here does I/O, reads a clock or is safe for concurrent use.
package straggler
