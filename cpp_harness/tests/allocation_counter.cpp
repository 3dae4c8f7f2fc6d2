#include "allocation_counter.h"

#include <cstddef>

static thread_local long allocations = 0;

#ifdef RANKCALL_TESTS_ASAN

// The sanitizer owns malloc, and calls this for each allocation.
extern "C" void __sanitizer_malloc_hook(const volatile void *, size_t) {
    allocations++;
}

#else

// A program's own definitions stand in for glibc's in every library that it loads.
extern "C" {
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) noexcept {
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) noexcept {
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size) noexcept {
    allocations++;
    return __libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size) noexcept {
    allocations++;
    return __libc_memalign(alignment, size);
}
}

#endif

long CountAllocations(const std::function<void()> &work) {
    const long before = allocations;
    work();
    return allocations - before;
}
