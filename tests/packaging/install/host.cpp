// A host that knows nothing of rankcall, for the manual's steps to build.
#include <cstdio>

#include "dead_rank.h"

extern "C" void run_controller() {
    ock::ttp::OutLogger::Instance()->SetExternalLogFunction([](int, const char *line) { std::puts(line); });
    harness::RepairWhileTheLastRankDies();
}
