// The benchmark's lower bound: the class with one atomic operation per event and no checks.
// Not a usable engine: no sequence numbers, duplicates, timeouts or logging, and one instance only.
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "action_engine.h"
#include "messages.h"

using namespace ock::ttp;

namespace {
struct Latch {
    alignas(128) std::atomic<size_t> left{0};
    alignas(128) std::mutex mu;
    std::condition_variable cv;

    void Done() {
        if (left.fetch_sub(1) == 1) {
            {
                std::lock_guard<std::mutex> lock(mu);
            }
            cv.notify_one();
        }
    }
    void Wait() {
        std::unique_lock<std::mutex> lock(mu);
        cv.wait(lock, [&] { return left.load() == 0; });
    }
} floorSent, floorReplied;
std::vector<AccDataBufferPtr> floorCtx, floorRetryCtx;
std::vector<int32_t> floorFailed;
std::atomic<size_t> floorFailedCount{0};
} // namespace

TResult ActionEngine::Initialize(AccTcpServerPtr server, const ActionMsgSend &send, int32_t ranks) {
    actionSend_ = send;
    floorFailed.resize(ranks);
    for (int32_t r = 0; r < ranks; r++) {
        floorCtx.push_back(AccDataBuffer::Create(&r, sizeof r));
    }
    server->RegisterRequestSentHandler(
        kRequest, [](AccMsgSentResult res, const AccMsgHeader &, const AccDataBufferPtr &ctx) {
            if (res != MSG_SENT) {
                floorFailed[floorFailedCount++] = *static_cast<int32_t *>(ctx->DataPtrVoid());
            }
            floorSent.Done();
            return TTP_OK;
        });
    server->RegisterNewRequestHandler(kReply, [this](const AccTcpRequestContext &c) {
        extraReplyHandle_[kReply](c);
        floorReplied.Done();
        return TTP_OK;
    });
    return TTP_OK;
}

void ActionEngine::ReplyRegister(int16_t type, const AccExtraNewReqHandler &h) {
    extraReplyHandle_[type] = h;
}

void ActionEngine::RankStatusRegister(const MarkRankStatusMethod &) {}

TResult ActionEngine::Process(ActionOp, std::vector<ActionInfo> &info, bool, uint16_t, uint32_t) {
    floorSent.left = floorReplied.left = info[0].targetRanks.size();
    actionSend_(info[0].msgType, info[0].d, info[0].targetRanks, floorCtx);
    floorSent.Wait();
    if (size_t failed = floorFailedCount.exchange(0)) {
        std::vector<int32_t> again(floorFailed.begin(), floorFailed.begin() + failed);
        floorRetryCtx.clear();
        for (int32_t r : again) {
            floorRetryCtx.push_back(floorCtx[r]);
        }
        floorSent.left = failed;
        actionSend_(info[0].msgType, info[0].d, again, floorRetryCtx);
        floorSent.Wait();
    }
    floorReplied.Wait();
    return TTP_OK;
}
