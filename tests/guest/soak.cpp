// Long use leaves memory, threads and descriptors flat.
#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <iterator>

#include "support/loopback.h"
#include "support/process.h"

namespace guest {
namespace {

constexpr long KIB = 1024;

// Go's heap swings by a few megabytes between collections, and it may start a thread at any time.
constexpr long RESIDENT_SLACK = 6 * KIB * KIB;
constexpr long MALLOC_SLACK = 128 * KIB;
constexpr long THREAD_SLACK = 4;
constexpr long MAPPING_SLACK = 64;
constexpr long DESCRIPTOR_SLACK = 2; // Go opens its poller when it first needs a timer.

struct Usage {
    long resident, allocated, threads, descriptors, mappings;
};

Usage Measure(const char *when) {
    Usage usage = {};
    long size = 0;
    CHECK(std::ifstream("/proc/self/statm") >> size >> usage.resident);
    usage.resident *= sysconf(_SC_PAGESIZE);
#if __GLIBC_PREREQ(2, 33)
    const auto heap = mallinfo2();
#else
    const auto heap = mallinfo();
#endif
    usage.allocated = heap.uordblks + heap.hblkhd;
    usage.threads = ThreadIds().size();
    usage.descriptors = DescriptorCount();
    std::ifstream maps("/proc/self/maps");
    usage.mappings = std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
    dprintf(STDOUT_FILENO,
            "%s: %ld KiB resident, %ld KiB from malloc, %ld threads, %ld descriptors, %ld mappings\n", when,
            usage.resident / KIB, usage.allocated / KIB, usage.threads, usage.descriptors, usage.mappings);
    return usage;
}

// A tenth more of the work comes first, to bring the heaps to their working size.
void ExpectFlat(int times, const std::function<void(int)> &work) {
    for (int i = 0; i < times / 10; i++) {
        work(i);
    }
    const Usage before = Measure("before");
    for (int i = 0; i < times; i++) {
        work(i);
    }
    const Usage after = Measure("after");
    CHECK(after.resident <= before.resident + RESIDENT_SLACK);
    CHECK(after.allocated <= before.allocated + MALLOC_SLACK);
    CHECK(after.threads <= before.threads + THREAD_SLACK);
    CHECK(after.descriptors <= before.descriptors + DESCRIPTOR_SLACK);
    CHECK(after.mappings <= before.mappings + MAPPING_SLACK);
}

constexpr char ATTACHMENT[200] = "a checkpoint's path";

// Rank 0 attaches data and an error text to every reply.
void ParseAndAttach(void *, const rankcall_message *message, rankcall_reply *reply) {
    const auto &body = *static_cast<const ReplyBody *>(message->body);
    reply->status = body.status;
    reply->sn = body.sn;
    reply->rank = body.rank;
    if (body.rank == 0) {
        reply->data = reply->error_text = ATTACHMENT;
        reply->data_size = reply->error_text_size = sizeof ATTACHMENT;
    }
}

void Attach(LoopbackEngine &loopback) {
    CHECK(api.engine_register_parser(loopback.engine, 0, ParseAndAttach, nullptr, nullptr) == RANKCALL_OK);
}

// Every seventh action fails, and every tenth has its report read.
void MixedAction(LoopbackEngine &loopback, int index) {
    loopback.status = index % 7 == 0 ? 3 : 0;
    rankcall_report *report = nullptr;
    CHECK(loopback.Act(index % 10 == 0 ? &report : nullptr) ==
          (loopback.status == 0 ? RANKCALL_OK : RANKCALL_ERR_FAILED));
    if (index % 10 == 0) {
        char data[sizeof ATTACHMENT] = {};
        CHECK(api.report_rank_data(report, 0, data, sizeof data, nullptr, nullptr) == RANKCALL_OK);
        CHECK(memcmp(data, ATTACHMENT, sizeof data) == 0);
        CHECK(api.report_destroy(report, nullptr) == RANKCALL_OK);
    }
}

void MillionActions() {
    Load();
    LoopbackEngine loopback(8);
    Attach(loopback);
    ExpectFlat(1000000, [&](int index) { MixedAction(loopback, index); });
}

void TenThousandEngines() {
    Load();
    ExpectFlat(10000, [](int index) {
        LoopbackEngine loopback(512);
        Attach(loopback);
        MixedAction(loopback, index);
    });
}

void TenThousandThreads() {
    Load();
    LoopbackEngine loopback(128);
    Attach(loopback);
    ExpectFlat(10000, [&](int index) { std::thread(MixedAction, std::ref(loopback), index * 10).join(); });
}

} // namespace

const Case CASES[] = {
    {"actions", MillionActions},
    {"engines", TenThousandEngines},
    {"threads", TenThousandThreads},
    {},
};

} // namespace guest
