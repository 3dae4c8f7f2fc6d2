// rankcall::ActionEngine, used as MindIO's controller uses the original. The abi suite has the engine's
// rules.
#include <future>

// MindIO's names and ours must be able to share a file.
#include "action_engine.h"
#include "rankcall/mindio.hpp"

#include "cpp_errors.h"
#include "rankcall/cpp/engine.hpp"

namespace rankcall {
namespace {

static_assert(int{TTP_BUTT} == ock::ttp::TTP_BUTT && int{ACTION_OP_BUTT} == ock::ttp::ACTION_OP_BUTT &&
              int{TTP_MSG_OP_BUTT} == ock::ttp::TTP_MSG_OP_BUTT);

using Ranks = std::vector<int32_t>;
using Contexts = std::vector<AccDataBufferPtr>;

struct Oops {};

AccTcpRequestContext Reply(int32_t rank, uint16_t sn, int32_t status = TTP_OK) {
    const TTPReplyMsg reply{status, sn, rank};
    return {TTP_MSG_OP_PAUSE_REPLY, &reply, sizeof reply};
}

TResult Pause(ActionEngine &engine, const Ranks &ranks, uint16_t sn = 1, uint32_t retries = 0) {
    return engine.Process(ACTION_OP_PAUSE, {{TTP_MSG_OP_PAUSE, nullptr, ranks}}, true, sn, retries);
}

// A send function that delivers to every rank, and then lets `rank` play its part.
ActionMsgSend Deliver(ActionEngine &engine, std::function<void(int32_t rank, uint16_t sn)> rank) {
    return [&engine, rank](int16_t, const AccDataBufferPtr &, Ranks &ranks, const Contexts &contexts) {
        for (size_t i = 0; i < ranks.size(); i++) {
            engine.MsgCallBack(MSG_SENT, {}, contexts[i]);
            rank(ranks[i], static_cast<CallbackCtx *>(contexts[i]->DataPtrVoid())->sn);
        }
        return TTP_OK;
    };
}

ActionMsgSend Healthy(ActionEngine &engine) {
    return Deliver(engine,
                   [&engine](int32_t rank, uint16_t sn) { engine.HandleReplyCommon(Reply(rank, sn)); });
}

bool ThrowsOops(const std::function<void()> &body) {
    try {
        body();
    } catch (const Oops &) {
        return true;
    }
    return false;
}

struct Server {
    using Sent = std::function<int32_t(AccMsgSentResult, const AccMsgHeader &, const AccDataBufferPtr &)>;
    using Received = std::function<int32_t(const AccTcpRequestContext &)>;

    void RegisterRequestSentHandler(int16_t type, const Sent &handler) { sent[type] = handler; }
    void RegisterNewRequestHandler(int16_t type, const Received &handler) { received[type] = handler; }

    std::map<int16_t, Sent> sent;
    std::map<int16_t, Received> received;
};

TEST(EngineRunsBehindAServerThatOutlivesIt) {
    const auto server = MakeRef<Server>();
    ActionEnginePtr engine = MakeRef<ActionEngine>();
    std::atomic<int> hooked{0};
    engine->ReplyRegister(TTP_MSG_OP_PAUSE_REPLY, [&](const AccTcpRequestContext &context) {
        hooked += static_cast<TTPReplyMsg *>(context.DataPtr())->rank;
        return TTP_OK;
    });
    const auto body = AccDataBuffer::Create("stop", 4);
    std::vector<std::thread> network;
    Contexts kept;
    const auto send = [&](int16_t type, const AccDataBufferPtr &d, Ranks &ranks, const Contexts &contexts) {
        CHECK(d.Get() == body.Get());
        kept = contexts;
        for (size_t i = 0; i < ranks.size(); i++) {
            network.emplace_back([server, type, rank = ranks[i], context = contexts[i]] {
                CHECK_EQ(server->sent.at(type)(MSG_SENT, {}, context), TTP_OK);
                CHECK_EQ(server->received.at(TTP_MSG_OP_PAUSE_REPLY)(Reply(rank, 9)), TTP_OK);
            });
        }
        return TTP_OK;
    };
    CHECK_EQ(engine->Initialize(server, send, 8), TTP_OK);
    CHECK(server->sent.size() == 20 && server->received.size() == 17);

    std::vector<ActionInfo> info{{TTP_MSG_OP_PAUSE, body, {1, 2}}, {TTP_MSG_OP_PAUSE, body, {4}}};
    CHECK_EQ(engine->Process(ACTION_OP_PAUSE, info, true, 9), TTP_OK);
    CHECK_EQ(hooked.load(), 7);
    CHECK_EQ(engine->Report(), "ok 1-2,4");
    for (std::thread &thread : network) {
        thread.join();
    }

    engine = nullptr;
    CHECK_EQ(server->sent.at(TTP_MSG_OP_PAUSE)(MSG_SENT, {}, kept[0]), TTP_ERROR);
    CHECK_EQ(server->received.at(TTP_MSG_OP_PAUSE_REPLY)(Reply(1, 9)), TTP_ERROR);
}

TEST(EngineNamesTheRanksThatFailed) {
    std::string log;
    ActionEngine engine({RANKCALL_POLICY_ISOLATE, 50, 0, [&](int32_t, const char *line) { log += line; }});
    Ranks sent, blamed;
    const auto play = [&](int32_t rank, uint16_t sn) {
        sent.push_back(rank);
        if (rank != 2) {
            engine.HandleReplyCommon(Reply(rank, sn, rank == 1 ? 3 : 0));
        }
    };
    engine.Initialize(Deliver(engine, play), 4);
    engine.RankStatusRegister([&](const Ranks &ranks) {
        blamed = ranks;
        return TTP_OK;
    });
    CHECK_EQ(engine.Report(), "");
    engine.DeclareLost(3);
    CHECK_EQ(Pause(engine, {0, 1, 2, 3}, 1, 1), TTP_ERROR);
    CHECK_EQ(engine.Report(), "ok 0, failed 1 (status 3), silent 2, lost 3");
    CHECK_CONTAINS(engine.ReportJson(), "\"silent\"");
    CHECK_CONTAINS(log, "silent 2");
    CHECK_EQ(sent, Ranks{0, 1, 2, 2});
    CHECK_EQ(blamed, Ranks{2, 3});

    engine.DeclareBack(3);
    CHECK_EQ(Pause(engine, {3}, 2), TTP_OK);
    CHECK_EQ(engine.Process(ACTION_OP_EXIT, {{TTP_MSG_OP_EXIT, nullptr, {2}}}, false, 3), TTP_OK);
}

TEST(EngineFollowsLinks) {
    ActionEngine engine({RANKCALL_POLICY_DEFAULT, 0, 300, nullptr});
    int sendsToZero = 0;
    bool down = false;
    const auto play = [&](int32_t rank, uint16_t sn) {
        if (rank == 1) {
            down = true;
            engine.LinkDown(1);
        } else if (sendsToZero++ == 0) {
            engine.LinkUp(0);
        } else {
            engine.HandleReplyCommon(Reply(0, sn));
        }
    };
    const auto send = [&](int16_t type, const AccDataBufferPtr &d, Ranks &ranks, const Contexts &contexts) {
        return down ? TTP_ERROR : Deliver(engine, play)(type, d, ranks, contexts);
    };
    engine.Initialize(send, 2);
    // A pause would be repeated only near the end of its limit.
    CHECK_EQ(engine.Process(ACTION_OP_REPAIR, {{TTP_MSG_OP_REPAIR, nullptr, {0}}}, true, 1), TTP_OK);
    CHECK_EQ(sendsToZero, 2);
    CHECK_EQ(engine.Process(ACTION_OP_REPAIR, {{TTP_MSG_OP_REPAIR, nullptr, {1}}}, true, 2), TTP_ERROR);
    CHECK_EQ(engine.Report(), "lost 1");
}

TEST(EngineDoesNotOfferATakenRankAgain) {
    for (const bool erases : {false, true}) {
        ActionEngine engine;
        Ranks taken;
        const auto send = [&](int16_t, const AccDataBufferPtr &, Ranks &ranks, const Contexts &contexts) {
            const bool first = taken.empty();
            for (size_t i = 0; i < (first ? 1 : ranks.size()); i++) {
                if (ranks[i] != INVALID_RANK_ID) {
                    taken.push_back(std::exchange(ranks[i], INVALID_RANK_ID));
                    engine.MsgCallBack(MSG_SENT, {}, contexts[i]);
                }
            }
            if (erases) {
                ranks.erase(ranks.begin());
            }
            return first ? TTP_ERROR : TTP_OK;
        };
        engine.Initialize(send, 2);
        CHECK_EQ(engine.Process(ACTION_OP_EXIT, {{TTP_MSG_OP_EXIT, nullptr, {0, 1}}}, false, 1), TTP_OK);
        CHECK_EQ(taken, Ranks{0, 1});
    }
}

TEST(EngineThrowsForMisuseAndRejectsBadEvents) {
    ActionEngine engine;
    const auto hook = [](const AccTcpRequestContext &) { return TTP_OK; };
    CHECK_ERROR(STATE, "initialised", Pause(engine, {0}));
    CHECK_EQ(engine.HandleReplyCommon(Reply(0, 1)), TTP_ERROR);
    CHECK(!engine.Cancel());
    engine.Initialize(Healthy(engine), 2);
    CHECK_ERROR(ARGUMENT, "send function", engine.Initialize(nullptr, 2));
    CHECK_ERROR(ARGUMENT, "server", engine.Initialize(Ref<Server>(), Healthy(engine), 2));
    CHECK_ERROR(ARGUMENT, "world", engine.Initialize(Healthy(engine), 0));
    CHECK_ERROR(ARGUMENT, "rank 2", Pause(engine, {2}));
    CHECK_ERROR(ARGUMENT, "op", engine.Process(ACTION_OP_BUTT, {}, true, 1));
    CHECK_ERROR(ARGUMENT, "rank", engine.DeclareLost(-1));
    CHECK_ERROR(ARGUMENT, "message type", engine.ReplyRegister(48, hook));
    CHECK_ERROR(ARGUMENT, "hook", engine.ReplyRegister(0, nullptr));
    engine.ReplyRegister(TTP_MSG_OP_PAUSE_REPLY, hook);
    CHECK_ERROR(STATE, "hook", engine.ReplyRegister(TTP_MSG_OP_PAUSE_REPLY, hook));
    CHECK_ERROR(ARGUMENT, "4 bytes", AccDataBuffer::Create(4)->SetDataSize(5));

    CHECK_EQ(Pause(engine, {0, 1}), TTP_OK);
    CHECK_EQ(engine.MsgCallBack(MSG_SENT, {}, nullptr), TTP_ERROR);
    CHECK_EQ(engine.MsgCallBack(MSG_SENT, {}, AccDataBuffer::Create(3)), TTP_ERROR);
    CHECK_EQ(engine.HandleReplyCommon({AccMsgHeader(TTP_MSG_OP_PAUSE_REPLY, 0, 0), nullptr}), TTP_ERROR);
    CHECK_EQ(engine.HandleReplyCommon(Reply(0, 2)), TTP_ERROR);
}

TEST(EngineThrowsFromProcessWhatItsFunctionsThrew) {
    ActionEngine engine;
    Ranks blamed{-1};
    engine.RankStatusRegister([&](const Ranks &ranks) {
        blamed = ranks;
        CHECK_EQ(Pause(engine, {0}), TTP_ERROR);
        return TTP_OK;
    });
    engine.Initialize(Deliver(engine, [](int32_t, uint16_t) { throw Oops(); }), 2);
    CHECK(ThrowsOops([&] { Pause(engine, {0, 1}); }));
    CHECK_EQ(blamed, Ranks{});

    engine.Initialize(Healthy(engine), 2);
    engine.RankStatusRegister([](const Ranks &) -> TResult { throw Oops(); });
    engine.DeclareLost(1);
    CHECK(ThrowsOops([&] { Pause(engine, {0, 1}); }));
    CHECK_EQ(Pause(engine, {0}), TTP_OK);
}

TEST(EngineThrowsFromTheReplyWhatItsParserOrHookThrew) {
    ActionEngine engine;
    engine.ReplyParseRegister(47, [](const AccTcpRequestContext &context, TTPReplyMsg &reply) {
        reply = {TTP_OK, 1, 0};
        if (context.DataLen() == 0) {
            throw Oops();
        }
        return TTP_OK;
    });
    engine.ReplyRegister(47, [](const AccTcpRequestContext &) -> TResult { throw Oops(); });
    const auto play = [&](int32_t, uint16_t) {
        CHECK(ThrowsOops([&] { engine.HandleReplyCommon({47, "", 0}); }));
        CHECK_EQ(engine.Report(), "pending 0");
        CHECK(ThrowsOops([&] { engine.HandleReplyCommon({47, "x", 1}); }));
    };
    engine.Initialize(Deliver(engine, play), 1);
    CHECK_EQ(Pause(engine, {0}), TTP_OK);
}

TEST(EngineEndsAWaitWhenCancelledReplacedOrDestroyed) {
    const std::function<void(ActionEngine *&)> endings[] = {
        [](ActionEngine *&engine) { CHECK(engine->Cancel()); },
        [](ActionEngine *&engine) { *engine = ActionEngine(); },
        [](ActionEngine *&engine) { delete std::exchange(engine, nullptr); }};
    for (const auto &end : endings) {
        auto *engine = new ActionEngine;
        std::promise<void> sent;
        engine->Initialize(Deliver(*engine, [&](int32_t, uint16_t) { sent.set_value(); }), 1);
        std::thread waiter([engine] { CHECK_EQ(Pause(*engine, {0}), TTP_ERROR); });
        sent.get_future().wait();
        CHECK_ERROR(BUSY, "action", engine->Initialize(Healthy(*engine), 1));
        end(engine);
        waiter.join();
        delete engine;
    }
}

TEST(EngineMayBeDestroyedByItsOwnSendFunction) {
    auto *engine = new ActionEngine;
    auto held = std::make_shared<int>();
    engine->RankStatusRegister(
        [held](const Ranks &) -> TResult { check::Fail(__FILE__, __LINE__, "it ran"); });
    engine->Initialize(Deliver(*engine, [engine](int32_t, uint16_t) { delete engine; }), 1);
    CHECK_EQ(Pause(*engine, {0}), TTP_ERROR);
    CHECK_EQ(held.use_count(), 1);
}

TEST(EngineMovesWithItsFunctions) {
    ActionEngine first, second;
    first.Initialize(Healthy(second), 1);
    second = std::move(first);
    CHECK_EQ(Pause(second, {0}), TTP_OK);
    CHECK_ERROR(HANDLE, "moved", Pause(first, {0}));
}

} // namespace
} // namespace rankcall
