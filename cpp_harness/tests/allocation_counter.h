// Counts heap allocations, the library's too. Go's own heap is out of its sight, but events never enter Go.
#ifndef RANKCALL_HARNESS_TESTS_ALLOCATION_COUNTER_H
#define RANKCALL_HARNESS_TESTS_ALLOCATION_COUNTER_H

#include <functional>

// How often this thread allocated during `work`.
long CountAllocations(const std::function<void()> &work);

#endif
