// An ActionEngine asks four ranks to save a checkpoint, and names the one that never answers.
//
//   c++ -std=c++17 engine.cpp -lrankcall -pthread
#include <iostream>

#include <rankcall.hpp>

using namespace rankcall;

int main() {
    ActionEngineOptions options;
    options.limit_ms = 200;
    ActionEngine engine(options);

    // The transport. A real one would write to sockets, and deliver both events later from its own threads.
    const auto send = [&](int16_t, const AccDataBufferPtr &, std::vector<int32_t> &ranks,
                          const std::vector<AccDataBufferPtr> &contexts) {
        for (size_t i = 0; i < ranks.size(); i++) {
            engine.MsgCallBack(MSG_SENT, {}, contexts[i]);
            const TTPReplyMsg reply{TTP_OK, /* sn */ 1, ranks[i]};
            if (ranks[i] != 3) {
                engine.HandleReplyCommon({TTP_MSG_OP_CKPT_REPLY, &reply, sizeof reply});
            }
        }
        return TTP_OK;
    };
    engine.Initialize(send, 4);

    const std::vector<ActionInfo> info{
        {TTP_MSG_OP_CKPT_SEND, AccDataBuffer::Create("step 7", 6), {0, 1, 2, 3}}};
    if (engine.Process(ACTION_OP_SAVECKPT, info, /* waitReply */ true, /* sn */ 1) != TTP_OK) {
        std::cout << engine.Report() << '\n'; // ok 0-2, silent 3
    }
}
