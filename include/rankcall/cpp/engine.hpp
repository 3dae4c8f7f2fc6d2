// MindIO's ActionEngine, for a framework that has none of MindIO's headers. It owns no socket: Process calls
// your send function, and your transport calls MsgCallBack and HandleReplyCommon. docs/rules.md has the
// rules.
#ifndef RANKCALL_CPP_ENGINE_HPP
#define RANKCALL_CPP_ENGINE_HPP

#include "engine_core.hpp"
#include "engine_types.hpp"

namespace rankcall {

class ActionEngine {
public:
    ActionEngine() : ActionEngine(ActionEngineOptions()) {}
    explicit ActionEngine(ActionEngineOptions options)
        : core_(std::make_shared<detail::EngineCore>(std::move(options))) {}

    ActionEngine(ActionEngine &&) noexcept = default;
    ActionEngine &operator=(ActionEngine &&other) noexcept {
        if (this != &other) {
            Close();
            core_ = std::move(other.core_);
        }
        return *this;
    }

    // Ends the running action, whose Process returns TTP_ERROR, and waits for your functions that are
    // running. One of those may itself destroy the engine, and then nothing is waited for.
    ~ActionEngine() { Close(); }

    // Sets the send function and the number of ranks, and forgets earlier actions and lost ranks. Hooks stay.
    // It returns TTP_OK or throws.
    TResult Initialize(const ActionMsgSend &sendFunc, int32_t worldSize) {
        Core()->Initialize(sendFunc, worldSize);
        return TTP_OK;
    }

    // The same, and it gives `server` a handler for each of MindIO's requests and replies. `server` is any
    // pointer to an object that has the two Register methods below. Once the engine is gone, the handlers
    // reject events.
    template <typename ServerPointer>
    TResult Initialize(const ServerPointer &server, const ActionMsgSend &sendFunc, int32_t worldSize) {
        if (server == nullptr) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the server is null");
        }
        Initialize(sendFunc, worldSize);
        const std::weak_ptr<detail::EngineCore> weak = core_;
        const auto onSent = [weak](AccMsgSentResult result, const AccMsgHeader &,
                                   const AccDataBufferPtr &cbCtx) {
            const auto core = weak.lock();
            return core ? core->HandleCallback(result, cbCtx) : TTP_ERROR;
        };
        const auto onReply = [weak](const AccTcpRequestContext &context) {
            const auto core = weak.lock();
            return core ? core->HandleReply(context) : TTP_ERROR;
        };
        for (const MsgOpCode request : kAnswered) {
            server->RegisterRequestSentHandler(request, onSent);
            server->RegisterNewRequestHandler(static_cast<int16_t>(request + 1), onReply);
        }
        for (const MsgOpCode request : {TTP_MSG_OP_CTRL_NOTIFY, TTP_MSG_OP_EXIT, TTP_MSG_OP_DESTROY_NOTIFY}) {
            server->RegisterRequestSentHandler(request, onSent);
        }
        return TTP_OK;
    }

    // Runs one action and blocks until it ends. TTP_ERROR means that it failed, was cancelled, or found
    // another running. An exception from the send function cancels the action and is thrown from here, as is
    // one from the status hook or the log.
    TResult Process(ActionOp opcode, const std::vector<ActionInfo> &info, bool waitReply, uint16_t sn,
                    uint32_t retryTimes = 0) {
        return Core()->Process(opcode, info, waitReply, sn, retryTimes);
    }

    // A message type, from 0 to 47, takes one reply hook and one parser. Both run in HandleReplyCommon. The
    // hook sees each rank's first reply, and the parser sees every reply.
    void ReplyRegister(int16_t msgType, const AccExtraNewReqHandler &hook) {
        Core()->RegisterReplyHook(msgType, hook);
    }
    void ReplyParseRegister(int16_t msgType, const AccExtraNewReqReplyParseHandler &parser) {
        Core()->RegisterParser(msgType, parser);
    }

    // Replaces the hook that learns which ranks a failed action gave up on. It runs in Process.
    void RankStatusRegister(const MarkRankStatusMethod &hook) { Core()->RegisterStatusHook(hook); }

    // The transport's two events. One that is late or malformed gives TTP_ERROR and changes nothing. An
    // exception from a parser or a reply hook is thrown from HandleReplyCommon; after the hook's, the reply
    // still counts.
    TResult MsgCallBack(AccMsgSentResult result, const AccMsgHeader &, const AccDataBufferPtr &cbCtx) {
        return Core()->HandleCallback(result, cbCtx);
    }
    TResult HandleReplyCommon(const AccTcpRequestContext &context) { return Core()->HandleReply(context); }

    // MindIO's class has none of the rest. engine.h describes each under the same name.

    // Returns false if no action is running.
    bool Cancel() {
        return detail::CallAllowing({RANKCALL_ERR_STATE}, rankcall_engine_cancel, Core()->Get()) ==
               RANKCALL_OK;
    }

    void DeclareLost(int32_t rank) { detail::Call(rankcall_engine_declare_lost, Core()->Get(), rank); }
    void DeclareBack(int32_t rank) { detail::Call(rankcall_engine_declare_back, Core()->Get(), rank); }

    void LinkDown(int32_t rank, int32_t exitEvidence = RANKCALL_EXIT_UNKNOWN) {
        detail::Call(rankcall_engine_link_down, Core()->Get(), rank, exitEvidence);
    }
    void LinkUp(int32_t rank) { detail::Call(rankcall_engine_link_up, Core()->Get(), rank); }

    // The running or last action in one line, such as "ok 0-6, lost 7", or as JSON. Before the first it is
    // "".
    std::string Report() const { return Render(rankcall_report_text); }
    std::string ReportJson() const { return Render(rankcall_report_json); }

private:
    // The requests that have a reply, whose type is always the next number.
    static constexpr MsgOpCode kAnswered[] = {TTP_MSG_OP_CKPT_SEND,
                                              TTP_MSG_OP_RENAME,
                                              TTP_MSG_OP_COLLECTION,
                                              TTP_MSG_OP_PRELOCK,
                                              TTP_MSG_OP_PAUSE,
                                              TTP_MSG_OP_CONTINUE,
                                              TTP_MSG_OP_DEVICE_STOP,
                                              TTP_MSG_OP_DEVICE_CLEAN,
                                              TTP_MSG_OP_REPAIR,
                                              TTP_MSG_OP_ROLLBACK,
                                              TTP_MSG_OP_NOTIFY_NORMAL,
                                              TTP_MSG_OP_DOWNGRADE_REBUILD,
                                              TTP_MSG_OP_PT_COMM,
                                              TTP_MSG_OP_UPGRADE_REBUILD,
                                              TTP_MSG_OP_UPGRADE_REPAIR,
                                              TTP_MSG_OP_UPGRADE_ROLLBACK,
                                              TTP_MSG_OP_LAUNCH_STORE_SERVER};

    // Returns a copy of the shared_ptr, which keeps the core alive for the whole call.
    std::shared_ptr<detail::EngineCore> Core() const {
        if (!core_) {
            throw Error(RANKCALL_ERR_HANDLE, "the engine has been moved from");
        }
        return core_;
    }

    void Close() noexcept {
        if (core_) {
            core_->Close();
        }
    }

    std::string Render(decltype(&rankcall_report_text) render) const {
        detail::Handle<rankcall_report, rankcall_report_destroy> report;
        const rankcall_code code =
            detail::CallAllowing({RANKCALL_ERR_STATE}, rankcall_engine_report, Core()->Get(), report.out());
        return code == RANKCALL_OK ? detail::Text(render, report.get()) : "";
    }

    std::shared_ptr<detail::EngineCore> core_;
};

using ActionEnginePtr = Ref<ActionEngine>;

} // namespace rankcall

#endif
