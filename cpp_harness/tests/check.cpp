#include "check.h"

#include <cstdio>
#include <cstdlib>

namespace check {

constexpr int kExitSkipped = 77;

Cases &AllCases() {
    static Cases cases;
    return cases;
}

void Fail(const char *file, int line, const std::string &why) {
    std::fflush(stdout);
    std::fprintf(stderr, "%s:%d: %s\n", file, line, why.c_str());
    std::_Exit(EXIT_FAILURE); // Other threads may be running, so no destructor may.
}

void Skip(const char *why) {
    std::fprintf(stderr, "skipped: %s\n", why);
    std::_Exit(kExitSkipped);
}

void Contains(const std::string &text, const std::string &part, const char *file, int line) {
    if (text.find(part) == std::string::npos) {
        Fail(file, line, "\"" + text + "\" lacks \"" + part + "\"");
    }
}

} // namespace check

int main(int argc, char **argv) {
    const check::Cases &cases = check::AllCases();
    const auto chosen = argc == 2 ? cases.find(argv[1]) : cases.end();
    if (chosen == cases.end()) {
        std::fprintf(stderr, "usage: %s CASE, where CASE is one of\n", argv[0]);
        for (const auto &each : cases) {
            std::fprintf(stderr, "  %s\n", each.first.c_str());
        }
        return 2;
    }
    for (const char *setting : {"RANKCALL_POLICY", "TTP_NORMAL_ACTION_TIME_LIMIT", "TTP_LOG_LEVEL"}) {
        unsetenv(setting);
    }
    chosen->second();
    return EXIT_SUCCESS;
}
