// One whole drill, for the tests that must show that links are watched however the class was built and
// loaded.
#ifndef RANKCALL_HARNESS_SUPPORT_DEAD_RANK_H
#define RANKCALL_HARNESS_SUPPORT_DEAD_RANK_H

#include "linked_controller.h"

namespace harness {

// Runs `repair` with sn 7 on eight ranks. The last one's process exits when it has read the message.
inline void RepairWhileTheLastRankDies() {
    const std::vector<int32_t> ranks = {0, 1, 2, 3, 4, 5, 6, 7};
    std::vector<LoopbackLinkPtr> links;
    LinkedController controller;
    controller.onMessage = [&](int32_t rank, uint16_t sn) {
        links[rank]->ReadAtRank();
        if (rank != ranks.back()) {
            controller.Reply(rank, sn);
            return;
        }
        links[rank]->Close();
        controller.server->HandleLinkBroken(links[rank].Get());
    };
    controller.Start(ranks.size(), false);
    for (const int32_t rank : ranks) {
        links.push_back(controller.Connect(rank));
    }
    std::vector<ActionInfo> groups = {{TTP_MSG_OP_REPAIR, AccDataBuffer::Create(1), ranks}};
    controller.engine->Process(ACTION_OP_REPAIR, groups, true, 7);
}

} // namespace harness

#endif
