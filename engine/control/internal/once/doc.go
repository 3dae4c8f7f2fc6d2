// Package once makes an action with an id run at most once in each worker process, whichever controllers call it.
//
// The guarantee comes from the worker alone. Its [ResultCache] sees every call before a handler does, and lets a
// handler start only for an id that it does not hold. A second call with that id gets the first run's result. Its
// [RunQueue] then makes the runs of one name go one after another, and knows which have not begun.
//
// The controller has two helpers. A [RankLog] is its copy of one worker's cache, with which it refuses a reused id
// early and lists the recent actions. A new process has an empty cache and so runs an id again; the
// [RestartTracker] decides when the report must warn of that with the mark "restarted".
//
// Nothing here does I/O, reads a clock or is safe for concurrent use.
package once
