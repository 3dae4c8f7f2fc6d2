// Times ock::ttp::ActionEngine::Process through its C++ interface, with an in-memory transport and a log sink
// that discards. Link it with exactly one implementation of the class.
//
//   engine_bench run RANKS THREADS RESEND_PERCENT [MILLIS]
//
// THREADS 0 delivers every event from inside the send function. Prints three medians per action, in ns: wall
// time, CPU time of all threads, and CPU time of the calling thread.
#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "../support/memory_server.h"
#include "action_engine.h"
#include "messages.h"

using namespace ock::ttp;
using harness::MemoryServer;

namespace {

[[noreturn]] void Die(const std::string &why) {
    fprintf(stderr, "engine_bench: %s\n", why.c_str());
    std::_Exit(1);
}

double Now(clockid_t clock) {
    timespec t{};
    clock_gettime(clock, &t);
    return t.tv_sec * 1e9 + t.tv_nsec;
}

double Median(std::vector<double> v) {
    std::sort(v.begin(), v.end());
    return (v[(v.size() - 1) / 2] + v[v.size() / 2]) / 2;
}

struct Item {
    int32_t rank;
    uint16_t sn;
    bool fail;
    AccDataBufferPtr ctx; // held until delivered, as a link's send queue does
};

thread_local long hookCalls = 0;

// One delivering thread, or the inline deliverer when it is never started.
struct alignas(128) Lane {
    MemoryServer *server;
    AccMsgHeader header{kRequest, 0, 0};
    AccDataBufferPtr body = AccDataBuffer::Create(sizeof(TTPReplyMsg));
    AccTcpRequestContext reply{AccMsgHeader(kReply, sizeof(TTPReplyMsg), 0), body, nullptr};
    std::vector<Item> staged, queue;
    std::mutex mu;
    std::condition_variable work, idle;
    bool busy = false, stop = false;
    long hooks = 0;
    std::thread thread;

    explicit Lane(MemoryServer *s) : server(s) {}

    void Deliver(int32_t rank, uint16_t sn, bool fail, const AccDataBufferPtr &ctx) {
        if (server->onSent[kRequest](fail ? MSG_LINK_BROKEN : MSG_SENT, header, ctx) != TTP_OK) {
            Die("send callback refused");
        }
        if (fail) {
            return;
        }
        *static_cast<TTPReplyMsg *>(body->DataPtrVoid()) = {TTP_OK, sn, rank};
        if (server->onRequest[kReply](reply) != TTP_OK) {
            Die("reply refused");
        }
    }

    void Loop() {
        std::vector<Item> batch;
        std::unique_lock<std::mutex> lock(mu);
        for (;;) {
            work.wait(lock, [&] { return stop || !queue.empty(); });
            if (stop) {
                return;
            }
            batch.swap(queue);
            busy = true;
            lock.unlock();
            for (Item &it : batch) {
                Deliver(it.rank, it.sn, it.fail, it.ctx);
                it.ctx = nullptr;
            }
            batch.clear();
            lock.lock();
            busy = false;
            hooks = hookCalls;
            idle.notify_one();
        }
    }

    void Flush() {
        if (staged.empty()) {
            return;
        }
        {
            std::lock_guard<std::mutex> lock(mu);
            queue.swap(staged); // empty: the engine sends again only after every callback
        }
        work.notify_one();
    }

    long WaitIdle() {
        std::unique_lock<std::mutex> lock(mu);
        idle.wait(lock, [&] { return !busy && queue.empty(); });
        return hooks;
    }
};

int Run(int ranks, int threads, int resendPercent, int millis) {
    if (ranks < 1 || threads < 0 || resendPercent < 0 || resendPercent > 100) {
        Die("bad case");
    }
    OutLogger::Instance()->SetExternalLogFunction([](int, const char *) {});
    auto *server = new MemoryServer;
    AccTcpServerPtr serverRef(server);
    std::vector<std::unique_ptr<Lane>> lanes;
    for (int i = 0; i < std::max(threads, 1); i++) {
        lanes.emplace_back(new Lane(server));
    }

    // The first send to these ranks reports a broken link, so the engine must send to them again.
    std::vector<char> flaky(ranks);
    long flakyCount = 0;
    for (int r = 0; r < ranks; r++) {
        flaky[r] = r * resendPercent % 100 < resendPercent;
        flakyCount += flaky[r];
    }

    uint16_t sn = 0;
    bool firstSend = true;
    long sends = 0;
    auto send = [&](int16_t, const AccDataBufferPtr &, std::vector<int32_t> &targets,
                    const std::vector<AccDataBufferPtr> &ctx) {
        for (size_t i = 0; i < targets.size(); i++) {
            int32_t rank = targets[i];
            bool fail = firstSend && flaky[rank];
            if (threads == 0) {
                lanes[0]->Deliver(rank, sn, fail, ctx[i]);
            } else {
                lanes[rank % threads]->staged.push_back({rank, sn, fail, ctx[i]});
            }
            targets[i] = -1; // the real sender marks what it has queued
        }
        sends += targets.size();
        firstSend = false;
        for (int t = 0; t < threads; t++) {
            lanes[t]->Flush();
        }
        return TTP_OK;
    };

    ActionEnginePtr engine = MakeRef<ActionEngine>();
    if (engine->Initialize(serverRef, send, ranks) != TTP_OK) {
        Die("Initialize failed");
    }
    engine->ReplyRegister(kReply, [](const AccTcpRequestContext &) {
        hookCalls++;
        return TTP_OK;
    });
    engine->RankStatusRegister([](const std::vector<int32_t> &) { return TTP_OK; });
    for (int t = 0; t < threads; t++) {
        lanes[t]->thread = std::thread(&Lane::Loop, lanes[t].get());
    }

    std::vector<ActionInfo> info{{kRequest, AccDataBuffer::Create(16), std::vector<int32_t>(ranks)}};
    const int perSample = std::max(1, 256 / ranks); // keeps the clock reads out of small cases
    const int warmUp = 2;
    const size_t minSamples = 5;
    std::vector<double> wall, cpu, caller;
    long actions = 0, hooks = 0;
    double end = 0;
    for (int sample = 0; wall.size() < minSamples || Now(CLOCK_MONOTONIC) < end; sample++) {
        double c0 = Now(CLOCK_PROCESS_CPUTIME_ID), t0 = Now(CLOCK_THREAD_CPUTIME_ID),
               w0 = Now(CLOCK_MONOTONIC);
        for (int i = 0; i < perSample; i++, actions++) {
            for (int r = 0; r < ranks; r++) {
                info[0].targetRanks[r] = r;
            }
            sn++;
            firstSend = true;
            if (engine->Process(ACTION_OP_DEVICE_CLEAN, info, true, sn) != TTP_OK) {
                Die("Process failed");
            }
            hooks = hookCalls;
            for (int t = 0; t < threads; t++) {
                hooks += lanes[t]->WaitIdle();
            }
        }
        double w1 = Now(CLOCK_MONOTONIC), t1 = Now(CLOCK_THREAD_CPUTIME_ID),
               c1 = Now(CLOCK_PROCESS_CPUTIME_ID);
        if (sample < warmUp) {
            end = w1 + millis * 1e6;
            continue;
        }
        wall.push_back((w1 - w0) / perSample);
        cpu.push_back((c1 - c0) / perSample);
        caller.push_back((t1 - t0) / perSample);
    }
    if (hooks != actions * ranks || sends != actions * (ranks + flakyCount)) {
        Die("wrong number of hook calls or sends");
    }
    for (int t = 0; t < threads; t++) {
        {
            std::lock_guard<std::mutex> lock(lanes[t]->mu);
            lanes[t]->stop = true;
        }
        lanes[t]->work.notify_one();
        lanes[t]->thread.join();
    }
    printf("%.0f %.0f %.0f\n", Median(wall), Median(cpu), Median(caller));
    return 0;
}

} // namespace

int main(int argc, char **argv) {
    if (argc < 5 || argc > 6 || std::string(argv[1]) != "run") {
        Die("usage: engine_bench run RANKS THREADS RESEND_PERCENT [MILLIS]");
    }
    return Run(atoi(argv[2]), atoi(argv[3]), atoi(argv[4]), argc > 5 ? atoi(argv[5]) : 40);
}
