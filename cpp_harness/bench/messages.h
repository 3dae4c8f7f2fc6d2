// The message types of the engine benchmark, and the only ones that the floor engine handles.
#ifndef RANKCALL_HARNESS_BENCH_MESSAGES_H
#define RANKCALL_HARNESS_BENCH_MESSAGES_H

#include "action_engine.h"

// This pair has a reply hook and no custom parser in the real controller.
constexpr int16_t kRequest = ock::ttp::TTP_MSG_OP_DEVICE_CLEAN;
constexpr int16_t kReply = ock::ttp::TTP_MSG_OP_CLEAN_REPLY;

#endif
