// The state behind an ActionEngine, and the C functions through which the library reaches its std::functions.
#ifndef RANKCALL_CPP_ENGINE_CORE_HPP
#define RANKCALL_CPP_ENGINE_CORE_HPP

#include <atomic>
#include <exception>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "engine_types.hpp"

namespace rankcall::detail {

// Every call in progress holds a shared_ptr to this, so that it outlives an engine that is destroyed
// meanwhile.
class EngineCore {
public:
    explicit EngineCore(ActionEngineOptions options) : options_(std::move(options)) {
        auto config = Sized<rankcall_engine_config>();
        config.policy = options_.policy;
        config.log_sink = options_.log ? RunLog : nullptr;
        config.log_user = this;
        Call(rankcall_engine_create, &config, handle_.out());
        Call(rankcall_engine_register_status_hook, Get(), RunStatusHook, this);
    }

    rankcall_engine *Get() const noexcept { return handle_.get(); }

    // Ends the running action and waits for the hooks. From inside a hook it cannot wait, so the handle is
    // then freed when the last shared_ptr goes. Either way, no function of the user's begins afterwards.
    void Close() noexcept {
        closed_ = true;
        if (rankcall_engine_destroy(Get(), nullptr) == RANKCALL_ERR_STATE) {
            rankcall_engine_cancel(Get(), nullptr);
        }
    }

    void Initialize(const ActionMsgSend &send, int32_t worldSize) {
        // The library refuses while an action uses the old function, so that one is replaced only afterwards.
        auto replacement = std::make_unique<ActionMsgSend>(Required(send, "the send function"));
        const std::lock_guard<std::mutex> lock(lock_);
        Call(rankcall_engine_initialize, Get(), RunSend, replacement.get(), worldSize);
        send_.swap(replacement);
    }

    void RegisterReplyHook(int16_t type, const AccExtraNewReqHandler &hook) {
        Register(replyHooks_, rankcall_engine_register_reply_hook, type, RunReplyHook,
                 Required(hook, "the reply hook"));
    }

    void RegisterParser(int16_t type, const AccExtraNewReqReplyParseHandler &parser) {
        Register(parsers_, rankcall_engine_register_parser, type, RunParser, Required(parser, "the parser"));
    }

    void RegisterStatusHook(const MarkRankStatusMethod &hook) {
        auto replacement = std::make_shared<MarkRankStatusMethod>(Required(hook, "the status hook"));
        const std::lock_guard<std::mutex> lock(lock_);
        statusHook_.swap(replacement);
    }

    TResult Process(ActionOp op, const std::vector<ActionInfo> &info, bool waitReply, uint16_t sn,
                    uint32_t retries) {
        std::vector<GroupTag> tags(info.size());
        std::vector<rankcall_group> groups(info.size(), Sized<rankcall_group>());
        for (size_t i = 0; i < info.size(); i++) {
            tags[i] = {this, &info[i]};
            groups[i].tag = &tags[i];
            groups[i].type = info[i].msgType;
            groups[i].ranks = info[i].targetRanks.data();
            groups[i].rank_count = info[i].targetRanks.size();
        }
        auto action = Sized<rankcall_action>();
        action.groups = groups.data();
        action.group_count = groups.size();
        action.op = op;
        action.sn = sn;
        action.retries = retries;
        action.no_reply = !waitReply;
        action.limit_ms = options_.limit_ms;
        action.link_grace_ms = options_.link_grace_ms;
        const rankcall_code code = CallAllowing(
            {RANKCALL_ERR_FAILED, RANKCALL_ERR_CANCELLED, RANKCALL_ERR_BUSY, RANKCALL_ERR_HANDLE},
            rankcall_engine_process, Get(), &action, nullptr);
        // A call from inside a hook is refused as busy, and must leave the exception to the call around it.
        if (code != RANKCALL_ERR_BUSY) {
            RethrowKept();
        }
        return code == RANKCALL_OK ? TTP_OK : TTP_ERROR;
    }

    TResult HandleCallback(AccMsgSentResult result, const AccDataBufferPtr &context) const noexcept {
        const bool accepted =
            context && rankcall_engine_handle_callback(Get(), result, context->DataPtrVoid(),
                                                       context->DataLen(), nullptr) == RANKCALL_OK;
        return accepted ? TTP_OK : TTP_ERROR;
    }

    TResult HandleReply(const AccTcpRequestContext &request) const {
        ReplyTag tag{this, &request, nullptr};
        const rankcall_code code = rankcall_engine_handle_reply(Get(), request.MsgType(), request.DataPtr(),
                                                                request.DataLen(), &tag, nullptr);
        if (tag.thrown) {
            std::rethrow_exception(tag.thrown);
        }
        return code == RANKCALL_OK ? TTP_OK : TTP_ERROR;
    }

private:
    struct GroupTag {
        EngineCore *core;
        const ActionInfo *info;
    };

    struct ReplyTag {
        const EngineCore *core;
        const AccTcpRequestContext *request;
        std::exception_ptr thrown;
    };

    template <typename Function>
    static const Function &Required(const Function &function, const char *what) {
        if (!function) {
            throw Error(RANKCALL_ERR_ARGUMENT, std::string(what) + " is null");
        }
        return function;
    }

    // The library keeps the address of the hook's copy. The copies are in a std::list, which never moves
    // them.
    template <typename Hook, typename Function, typename Runner>
    void Register(std::list<Hook> &hooks, Function function, int16_t type, Runner runner, const Hook &hook) {
        std::list<Hook> added{hook};
        const std::lock_guard<std::mutex> lock(lock_);
        Call(function, Get(), type, runner, &added.front());
        hooks.splice(hooks.end(), added);
    }

    // Runs the user's code, unless the engine has been destroyed, and returns what it threw.
    template <typename Body>
    std::exception_ptr Contain(Body body) const {
        try {
            if (!closed_) {
                body();
            }
            return nullptr;
        } catch (...) {
            if (!std::current_exception()) {
                throw; // The thread is being cancelled, and to stop that would abort the process.
            }
            return std::current_exception();
        }
    }

    // The same on the thread in Process, where the first exception is kept for Process to throw.
    template <typename Body>
    void ContainInProcess(Body body) {
        if (const std::exception_ptr thrown = Contain(body)) {
            const std::lock_guard<std::mutex> lock(lock_);
            kept_.emplace(std::this_thread::get_id(), thrown);
        }
    }

    void RethrowKept() {
        std::unique_lock<std::mutex> lock(lock_);
        const auto kept = kept_.extract(std::this_thread::get_id());
        lock.unlock();
        if (kept) {
            std::rethrow_exception(kept.mapped());
        }
    }

    static TResult Offer(const ActionMsgSend &send, const ActionInfo &info, const rankcall_offer &offer) {
        std::vector<int32_t> ranks(offer.ranks, offer.ranks + offer.count);
        std::vector<AccDataBufferPtr> contexts;
        contexts.reserve(offer.count);
        for (size_t i = 0; i < offer.count; i++) {
            contexts.push_back(AccDataBuffer::Create(&offer.contexts[i], sizeof(rankcall_context)));
        }
        const TResult result = send(info.msgType, info.d, ranks, contexts);
        if (result != TTP_OK) {
            // A rank was taken if it has left the list, whether it was overwritten or erased.
            std::sort(ranks.begin(), ranks.end());
            const auto taken = [&](int32_t rank) {
                return !std::binary_search(ranks.begin(), ranks.end(), rank);
            };
            std::replace_if(offer.ranks, offer.ranks + offer.count, taken, INVALID_RANK_ID);
        }
        return result;
    }

    static int32_t RunSend(void *send, const rankcall_offer *offer) {
        const GroupTag &tag = *static_cast<GroupTag *>(offer->tag);
        bool returned = false;
        // An exception says nothing about the ranks, so they do not count as refused, which would blame them.
        TResult result = TTP_OK;
        tag.core->ContainInProcess([&] {
            result = Offer(*static_cast<ActionMsgSend *>(send), *tag.info, *offer);
            returned = true;
        });
        if (!returned) {
            rankcall_engine_cancel(tag.core->Get(), nullptr);
        }
        return result;
    }

    static void RunStatusHook(void *user, const int32_t *ranks, size_t count) {
        EngineCore &core = *static_cast<EngineCore *>(user);
        core.ContainInProcess([&] {
            std::unique_lock<std::mutex> lock(core.lock_);
            const auto hook = core.statusHook_;
            lock.unlock();
            if (hook) {
                (*hook)(std::vector<int32_t>(ranks, ranks + count));
            }
        });
    }

    static void RunLog(void *user, int32_t level, const char *line) {
        EngineCore &core = *static_cast<EngineCore *>(user);
        core.ContainInProcess([&] { core.options_.log(level, line); });
    }

    static void RunReplyHook(void *hook, const rankcall_message *message) {
        ReplyTag &tag = *static_cast<ReplyTag *>(message->tag);
        tag.thrown = tag.core->Contain([&] { (*static_cast<AccExtraNewReqHandler *>(hook))(*tag.request); });
    }

    // A parser that throws leaves the rank at -1, so the library rejects the reply and runs no reply hook.
    static void RunParser(void *parser, const rankcall_message *message, rankcall_reply *reply) {
        ReplyTag &tag = *static_cast<ReplyTag *>(message->tag);
        tag.thrown = tag.core->Contain([&] {
            TTPReplyMsg parsed{reply->status, reply->sn, reply->rank};
            (*static_cast<AccExtraNewReqReplyParseHandler *>(parser))(*tag.request, parsed);
            reply->status = parsed.status;
            reply->sn = parsed.sn;
            reply->rank = parsed.rank;
        });
    }

    const ActionEngineOptions options_;
    std::atomic<bool> closed_{false};

    std::mutex lock_; // Guards the next five members. No function of the user's runs while it is held.
    std::unique_ptr<ActionMsgSend> send_;
    std::list<AccExtraNewReqHandler> replyHooks_;
    std::list<AccExtraNewReqReplyParseHandler> parsers_;
    std::shared_ptr<MarkRankStatusMethod> statusHook_;
    // By thread, because another thread's action may begin before this one's Process has returned.
    std::map<std::thread::id, std::exception_ptr> kept_;

    // Last, so that it is destroyed before the functions that it points to.
    Handle<rankcall_engine, rankcall_engine_destroy> handle_;
};

} // namespace rankcall::detail

#endif
