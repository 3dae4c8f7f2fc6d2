// The host's logger. Like the real one it formats every line before it looks at the level.
#ifndef RANKCALL_HARNESS_HOST_LOGGER_H
#define RANKCALL_HARNESS_HOST_LOGGER_H

#include <cstdio>
#include <sstream>

namespace ock::ttp {

enum LogLevel : int { DEBUG_LEVEL, INFO_LEVEL, WARN_LEVEL, ERROR_LEVEL, BUTT_LEVEL };

using ExternalLog = void (*)(int level, const char *line);

class OutLogger {
public:
    static OutLogger *Instance() {
        static OutLogger logger;
        return &logger;
    }

    // Applies to standard output only: an external function gets every line.
    void SetLogLevel(LogLevel least) { least_ = least; }
    void SetExternalLogFunction(ExternalLog sink) { sink_ = sink; }

    void Log(int level, const std::ostringstream &line) {
        static constexpr const char *kNames[] = {"debug", "info", "warn", "error"};
        if (sink_ != nullptr) {
            sink_(level, line.str().c_str());
        } else if (level >= least_) {
            std::printf("%s %s\n", level < BUTT_LEVEL ? kNames[level] : "?", line.str().c_str());
            std::fflush(stdout);
        }
    }

private:
    OutLogger() = default;

    LogLevel least_ = INFO_LEVEL;
    ExternalLog sink_ = nullptr;
};

} // namespace ock::ttp

// The host's macros name LogLevel without its namespace and declare a variable `oss`. These do the same, so
// that code which would trip over either there trips here.
#define TTP_LOG_AT(level, pieces)                                                                            \
    do {                                                                                                     \
        std::ostringstream oss;                                                                              \
        oss << "[TTP] " << pieces;                                                                           \
        ock::ttp::OutLogger::Instance()->Log(LogLevel::level, oss);                                          \
    } while (false)

#define TTP_LOG_DEBUG(pieces) TTP_LOG_AT(DEBUG_LEVEL, pieces)
#define TTP_LOG_INFO(pieces) TTP_LOG_AT(INFO_LEVEL, pieces)
#define TTP_LOG_WARN(pieces) TTP_LOG_AT(WARN_LEVEL, pieces)
#define TTP_LOG_ERROR(pieces) TTP_LOG_AT(ERROR_LEVEL, pieces)

#endif
