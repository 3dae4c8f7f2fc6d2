// ock::ttp::ActionEngine on top of librankcall. This file replaces MindIO TFT's action_engine.cpp, and
// compiles against its unchanged header with rankcall's include directory on the path. It is one source file,
// so that it can be swapped for one file.
#include "action_engine.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "rankcall.h"
#include "rankcall/detail/mindio_links.hpp"
#include "rankcall/mindio.hpp"

// The library's path, unless the variable of the same name gives another. With neither, it is searched for.
#ifndef RANKCALL_LIBRARY
#define RANKCALL_LIBRARY ""
#endif

namespace ock {
namespace ttp {
namespace {

// ---- The library ----

#define RANKCALL_FUNCTIONS(X)                                                                                \
    X(version_string)                                                                                        \
    X(code_name)                                                                                             \
    X(policy_parse)                                                                                          \
    X(link_grace_parse)                                                                                      \
    X(engine_create)                                                                                         \
    X(engine_initialize)                                                                                     \
    X(engine_destroy)                                                                                        \
    X(engine_register_reply_hook)                                                                            \
    X(engine_register_parser)                                                                                \
    X(engine_register_status_hook)                                                                           \
    X(engine_process)                                                                                        \
    X(engine_cancel)                                                                                         \
    X(engine_report)                                                                                         \
    X(engine_handle_callback)                                                                                \
    X(engine_handle_reply)                                                                                   \
    X(engine_declare_lost)                                                                                   \
    X(engine_declare_back)                                                                                   \
    X(engine_link_down)                                                                                      \
    X(engine_link_up)                                                                                        \
    X(report_text)                                                                                           \
    X(report_destroy)

// The library that lies beside the file that holds this code, as it does in the host's wheel, or else the
// name for the loader to search for.
std::string DefaultLibraryPath() {
    Dl_info info;
    link_map *self = nullptr;
    char directory[PATH_MAX];
    // The file's own name may be relative to a directory that the process has left. A program has no name.
    if (dladdr1(reinterpret_cast<void *>(DefaultLibraryPath), &info, reinterpret_cast<void **>(&self),
                RTLD_DL_LINKMAP) != 0 &&
        *self->l_name != '\0' && dlinfo(self, RTLD_DI_ORIGIN, directory) == 0) {
        const std::string beside = std::string(directory) + "/" RANKCALL_SONAME;
        if (access(beside.c_str(), F_OK) == 0) {
            return beside;
        }
    }
    return RANKCALL_SONAME;
}

// Opened on demand and never closed: loading it starts a Go runtime, which only a controller needs.
struct Library {
#define RANKCALL_DECLARE(name) decltype(&rankcall_##name) name = nullptr;
    RANKCALL_FUNCTIONS(RANKCALL_DECLARE)

    // Returns why it could not be opened, or null.
    const char *Open() {
        const char *path = secure_getenv("RANKCALL_LIBRARY");
        if (path == nullptr || *path == '\0') {
            path = RANKCALL_LIBRARY;
        }
        void *library = dlopen(*path != '\0' ? path : DefaultLibraryPath().c_str(), RTLD_NOW);
        if (library == nullptr) {
            return dlerror();
        }
#define RANKCALL_FIND(name)                                                                                  \
    if ((name = reinterpret_cast<decltype(name)>(dlsym(library, "rankcall_" #name))) == nullptr) {           \
        return dlerror();                                                                                    \
    }
        RANKCALL_FUNCTIONS(RANKCALL_FIND)
        return nullptr;
    }
};

[[gnu::cold, gnu::noinline]] void LogException(const char *what, const char *why) {
    TTP_LOG_ERROR("rankcall: " << what << " threw: " << why);
}

// Runs code that may throw, where an exception must not pass: it would unwind through the library.
template <typename Body>
TResult Contained(const char *what, Body body) {
    try {
        return body();
    } catch (const abi::__forced_unwind &) {
        throw; // The thread is being cancelled, which may not be stopped.
    } catch (const std::exception &exception) {
        LogException(what, exception.what());
    } catch (...) {
        LogException(what, "not a std::exception");
    }
    return TTP_ERROR;
}

void LogToHost(void *, int32_t level, const char *line) {
    switch (level) {
    case RANKCALL_LOG_DEBUG:
        TTP_LOG_DEBUG("rankcall: " << line);
        break;
    case RANKCALL_LOG_INFO:
        TTP_LOG_INFO("rankcall: " << line);
        break;
    case RANKCALL_LOG_WARN:
        TTP_LOG_WARN("rankcall: " << line);
        break;
    default:
        TTP_LOG_ERROR("rankcall: " << line);
    }
}

// The host's logger cannot be asked for its level, so this reads the variable that sets it.
bool HostLogsDebug() {
    const char *level = getenv("TTP_LOG_LEVEL");
    return level != nullptr && strcmp(level, "DEBUG") == 0;
}

// ---- Offers in the host's types ----

// Referable::GetRef is a locked addition of zero, which costs more than all else that is done for a context.
struct References : Referable {
    static int32_t To(const Referable &object) {
        return __atomic_load_n(&(object.*&References::mRefCount), __ATOMIC_ACQUIRE);
    }
};

// Turns an offer into the vectors that the host's send function takes. Each rank has a context buffer that is
// used again and again, which at 100,000 ranks is most of the gain over allocating them.
class Outbox {
public:
    TResult Send(const ActionMsgSend &send, int32_t worldSize, const rankcall_offer &offer) {
        // A refused list goes back as it was left, even resized, unless lost ranks have been taken out of it.
        const bool again = offer.refusals > 0 && offer.tag == group_ && IsForOwners(offer);
        group_ = offer.tag;
        if (!again || offer.count == ranks_.size()) {
            ranks_.assign(offer.ranks, offer.ranks + offer.count);
        }
        if (!again && (offer.refusals > 0 || ranks_ != owners_)) {
            Gather(worldSize, offer);
        }
        if (!Fill(offer)) {
            TTP_LOG_ERROR("rankcall: out of memory for callback contexts");
            return TTP_ERROR;
        }
        const ActionInfo &group = *static_cast<const ActionInfo *>(offer.tag);
        const TResult result =
            Contained("the send function", [&] { return send(group.msgType, group.d, ranks_, contexts_); });
        if (result != TTP_OK && ranks_.size() == offer.count) {
            std::copy(ranks_.begin(), ranks_.end(), offer.ranks);
        }
        return result;
    }

private:
    bool IsForOwners(const rankcall_offer &offer) const {
        return std::equal(
            owners_.begin(), owners_.end(), offer.contexts, offer.contexts + offer.count,
            [](int32_t owner, const rankcall_context &context) { return owner == context.rank; });
    }

    // Puts the last offer's buffers away and takes out those of this one.
    void Gather(int32_t worldSize, const rankcall_offer &offer) {
        idle_.resize(worldSize);
        contexts_.reserve(offer.count);
        owners_.reserve(offer.count);
        for (size_t i = 0; i < owners_.size(); i++) {
            idle_[owners_[i]] = std::move(contexts_[i]);
        }
        contexts_.clear();
        owners_.clear();
        for (size_t i = 0; i < offer.count; i++) {
            owners_.push_back(offer.contexts[i].rank);
            contexts_.push_back(std::move(idle_[owners_[i]]));
        }
    }

    bool Fill(const rankcall_offer &offer) {
        static_assert(sizeof(CallbackCtx) == sizeof(rankcall_context), "the host's context has changed");
        // The buffers were last touched by the transport's threads, so each is fetched well before its turn.
        constexpr size_t AHEAD = 24;
        AccDataBufferPtr *const buffers = contexts_.data();
        for (size_t i = 0, count = offer.count; i < count; i++) {
            if (i + AHEAD < count) {
                __builtin_prefetch(buffers[i + AHEAD].Get(), 1);
            }
            // A buffer that the transport still holds must keep what it says, for its late callback.
            if (buffers[i].Get() == nullptr || References::To(*buffers[i].Get()) > 1) {
                buffers[i] = AccDataBuffer::Create(sizeof(rankcall_context));
                if (buffers[i].Get() == nullptr) {
                    return false;
                }
            }
            memcpy(buffers[i]->DataPtrVoid(), &offer.contexts[i], sizeof(rankcall_context));
        }
        return true;
    }

    const void *group_ = nullptr; // Of the last offer.
    std::vector<int32_t> ranks_;
    std::vector<AccDataBufferPtr> contexts_;
    std::vector<int32_t> owners_;        // The rank of each of contexts_.
    std::vector<AccDataBufferPtr> idle_; // By rank: the buffers that are not in contexts_.
};

// ---- Ranks that cannot be locked ----

// A rank that is stuck in its update, as behind a dead rank, answers prelock with a timeout after about 30 s.
// The host's parser passes that as a success, but the controller saves nothing while such a rank is in its
// plan. Its own engine drops the rank by chance, when it gives up on everyone beside an unreachable rank. So
// when a prelock gives up on some rank, these are named with it, and the next prelock leaves them out.
class StuckRanks {
public:
    void NoteOffer(const rankcall_offer &offer) {
        const int32_t prelockSn = offer.op == ACTION_OP_PRELOCK ? static_cast<int32_t>(offer.sn) : -1;
        const std::lock_guard<std::mutex> lock(lock_);
        if (std::exchange(prelockSn_, prelockSn) != prelockSn) {
            ranks_.clear();
        }
    }

    void NoteReply(const AccTcpRequestContext &request, const TTPReplyMsg &parsed) {
        if (request.MsgType() != TTP_MSG_OP_PRELOCK_REPLY ||
            request.DataLen() != sizeof(ResultAndHBReplyMsg) ||
            static_cast<const ResultAndHBReplyMsg *>(request.DataPtr())->ret != TTP_TIMEOUT) {
            return;
        }
        const std::lock_guard<std::mutex> lock(lock_);
        if (parsed.status == TTP_OK && parsed.sn == prelockSn_) {
            ranks_.insert(parsed.rank);
        }
    }

    void AddTo(std::vector<int32_t> &blamed) {
        const std::lock_guard<std::mutex> lock(lock_);
        if (!blamed.empty() && !ranks_.empty()) {
            TTP_LOG_WARN("rankcall: also giving up on "
                         << ranks_.size() << " ranks whose prelock timed out, from rank " << *ranks_.begin());
            blamed.insert(blamed.end(), ranks_.begin(), ranks_.end());
        }
    }

private:
    std::mutex lock_;
    int32_t prelockSn_ = -1; // Of the last action that made an offer, if it is a prelock.
    std::set<int32_t> ranks_;
};

// ---- The engine ----

constexpr int16_t REQUEST_TYPES[] = {
    TTP_MSG_OP_CKPT_SEND,
    TTP_MSG_OP_CTRL_NOTIFY,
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
    TTP_MSG_OP_EXIT,
    TTP_MSG_OP_DESTROY_NOTIFY,
    TTP_MSG_OP_DOWNGRADE_REBUILD,
    TTP_MSG_OP_PT_COMM,
    TTP_MSG_OP_UPGRADE_REBUILD,
    TTP_MSG_OP_UPGRADE_REPAIR,
    TTP_MSG_OP_UPGRADE_ROLLBACK,
    TTP_MSG_OP_LAUNCH_STORE_SERVER,
};

constexpr int16_t REPLY_TYPES[] = {
    TTP_MSG_OP_CKPT_REPLY,
    TTP_MSG_OP_RENAME_REPLY,
    TTP_MSG_OP_COLLECTION_REPLY,
    TTP_MSG_OP_PRELOCK_REPLY,
    TTP_MSG_OP_PAUSE_REPLY,
    TTP_MSG_OP_CONTINUE_REPLY,
    TTP_MSG_OP_STOP_REPLY,
    TTP_MSG_OP_CLEAN_REPLY,
    TTP_MSG_OP_REPAIR_REPLY,
    TTP_MSG_OP_ROLLBACK_REPLY,
    TTP_MSG_OP_NORMAL_REPLY,
    TTP_MSG_OP_DOWNGRADE_REBUILD_REPLY,
    TTP_MSG_OP_PT_COMM_REPLY,
    TTP_MSG_OP_UPGRADE_REBUILD_REPLY,
    TTP_MSG_OP_UPGRADE_REPAIR_REPLY,
    TTP_MSG_OP_UPGRADE_ROLLBACK_REPLY,
    TTP_MSG_OP_LAUNCH_STORE_SERVER_REPLY,
};

// All the state of one ActionEngine. The server's handlers share it, because the server may outlive the
// class.
class Core : public LinkObserver, public std::enable_shared_from_this<Core> {
public:
    TResult Initialize(const AccTcpServerPtr &server, const ActionMsgSend &send, int32_t worldSize) {
        if (server.Get() == nullptr || send == nullptr) {
            TTP_LOG_ERROR("rankcall: Initialize needs a server and a send function");
            return TTP_ERROR;
        }
        std::lock_guard<std::mutex> lock(setUpLock_);
        if (handle_ == nullptr && !Open()) {
            return TTP_ERROR;
        }
        int32_t policy = RANKCALL_POLICY_DEFAULT;
        const char *policyName = getenv("RANKCALL_POLICY");
        rankcall_error error;
        if (policyName != nullptr && library_.policy_parse(policyName, &policy, &error) != RANKCALL_OK) {
            return Failed("RANKCALL_POLICY", error);
        }
        int64_t linkGraceMs = 0;
        const char *linkGrace = getenv("RANKCALL_LINK_GRACE");
        if (linkGrace != nullptr &&
            library_.link_grace_parse(linkGrace, &linkGraceMs, &error) != RANKCALL_OK) {
            return Failed("RANKCALL_LINK_GRACE", error);
        }
        // The library says whether the old transport is free to be replaced, so the new one is made aside.
        auto transport = std::make_unique<Transport>(Transport{send, worldSize, stuckRanks_, {}});
        if (library_.engine_initialize(handle_, Send, transport.get(), worldSize, &error) != RANKCALL_OK) {
            return Failed("Initialize", error);
        }
        transport_ = std::move(transport);
        worldSize_ = worldSize;
        policy_ = policy;
        linkGraceMs_ = linkGraceMs;
        RegisterWith(server);
        watchingLinks_ = FollowsLinks() && LinkWatcher::Attach(*server.Get(), shared_from_this());
        if (FollowsLinks() && !watchingLinks_) {
            TTP_LOG_WARN(
                "rankcall: this server's links cannot be watched, so a dead rank costs the whole limit");
        }
        TTP_LOG_INFO("rankcall " << library_.version_string() << " is the action engine, for " << worldSize
                                 << " ranks, with policy " << POLICY_NAMES[policy]);
        return TTP_OK;
    }

    TResult Process(ActionOp op, std::vector<ActionInfo> &info, bool waitReply, uint16_t sn,
                    uint32_t retries) {
        std::vector<rankcall_group> groups(info.size());
        for (size_t i = 0; i < info.size(); i++) {
            RANKCALL_INIT(&groups[i]);
            groups[i].type = info[i].msgType;
            groups[i].ranks = info[i].targetRanks.data();
            groups[i].rank_count = info[i].targetRanks.size();
            groups[i].tag = &info[i];
        }
        rankcall_action action;
        RANKCALL_INIT(&action);
        action.op = op;
        action.groups = groups.data();
        action.group_count = groups.size();
        action.no_reply = !waitReply;
        action.sn = sn;
        action.retries = retries;
        action.policy = policy_;
        action.link_grace_ms = linkGraceMs_;

        malformedLogged_ = false;
        rankcall_error error;
        switch (library_.engine_process(handle_, &action, nullptr, &error)) {
        case RANKCALL_OK:
            TTP_LOG_INFO("rankcall: action succeeded: " << StrActionOp(op) << ", sn " << sn);
            return TTP_OK;
        case RANKCALL_ERR_FAILED:
        case RANKCALL_ERR_CANCELLED:
            return TTP_ERROR; // The library has logged the ranks and their states.
        default:
            return Failed("Process", error);
        }
    }

    void RegisterReplyHook(int16_t type, const AccExtraNewReqHandler &hook) {
        RegisterOnce(replyHooks_, type, hook, "reply hook");
    }

    void RegisterParser(int16_t type, const AccExtraNewReqReplyParseHandler &parser) {
        RegisterOnce(parsers_, type, parser, "parser");
    }

    void RegisterStatusHook(const MarkRankStatusMethod &hook) {
        if (hook == nullptr) {
            TTP_LOG_ERROR("rankcall: a null status hook is ignored");
            return;
        }
        std::lock_guard<std::mutex> lock(setUpLock_);
        statusHook_ = hook;
    }

    void LinkDown(int32_t rank, int32_t exit) override {
        library_.engine_link_down(handle_, rank, exit, nullptr);
    }

    void LinkUp(int32_t rank) override { library_.engine_link_up(handle_, rank, nullptr); }

    // The new process has none of the old one's state, so it must not answer in its place.
    void Restarted(int32_t rank) override { LoseForThisAction(rank); }

    bool LinkGone(int32_t rank) {
        if (!FollowsLinks()) {
            return LoseForThisAction(rank);
        }
        // The watcher knows more than the caller does: how the link ended, and whether the rank has another.
        if (watchingLinks_) {
            return rank >= 0 && rank < worldSize_;
        }
        return library_.engine_link_down(handle_, rank, RANKCALL_EXIT_UNKNOWN, nullptr) == RANKCALL_OK;
    }

    bool DeclareLost(int32_t rank) {
        return library_.engine_declare_lost(handle_, rank, nullptr) == RANKCALL_OK;
    }

    bool DeclareBack(int32_t rank) {
        return library_.engine_declare_back(handle_, rank, nullptr) == RANKCALL_OK;
    }

    bool Cancel() { return library_.engine_cancel(handle_, nullptr) == RANKCALL_OK; }

    std::string Report() {
        rankcall_report *report = nullptr;
        if (library_.engine_report(handle_, &report, nullptr) != RANKCALL_OK) {
            return "";
        }
        const std::unique_ptr<rankcall_report, std::function<void(rankcall_report *)>> owned(
            report, [this](rankcall_report *done) { library_.report_destroy(done, nullptr); });
        size_t size = 0;
        library_.report_text(report, nullptr, 0, &size, nullptr);
        std::vector<char> text(size + 1);
        library_.report_text(report, text.data(), size, nullptr, nullptr);
        return text.data();
    }

    // Ends the running action. Events that come later are rejected, and no hook runs again.
    void Close() {
        rankcall_error error;
        if (handle_ == nullptr) {
            return;
        }
        const rankcall_code code = library_.engine_destroy(handle_, &error);
        if (code == RANKCALL_OK) {
            // What the hooks hold may be what holds this, through the server.
            transport_ = nullptr;
            replyHooks_ = {};
            parsers_ = {};
            statusHook_ = nullptr;
        } else if (code != RANKCALL_ERR_FORKED) {
            // A hook has destroyed its own engine. The library keeps pointers to this, so this must stay.
            Failed("the destructor", error);
            Cancel();
            abandoned_ = shared_from_this();
        }
    }

private:
    static constexpr const char *POLICY_NAMES[] = {"isolate", "mindio", "isolate", "fail_fast"};

    struct Transport {
        ActionMsgSend send;
        int32_t worldSize;
        StuckRanks &stuckRanks;
        Outbox outbox;
    };

    static TResult Failed(const char *what, const rankcall_error &error) {
        TTP_LOG_ERROR("rankcall: " << what << ": " << error.message);
        return TTP_ERROR;
    }

    bool FollowsLinks() const { return policy_ != RANKCALL_POLICY_MINDIO; }

    bool LoseForThisAction(int32_t rank) { return DeclareLost(rank) && DeclareBack(rank); }

    bool Open() {
        if (const char *why = library_.Open()) {
            TTP_LOG_ERROR("rankcall: cannot load the library (put " RANKCALL_SONAME
                          " beside libttp_framework.so, "
                          "or set RANKCALL_LIBRARY to its path): "
                          << why);
            return false;
        }
        debug_ = HostLogsDebug();
        rankcall_engine_config config;
        RANKCALL_INIT(&config);
        config.log_sink = LogToHost;
        config.log_level = debug_ ? RANKCALL_LOG_DEBUG : RANKCALL_LOG_INFO;
        rankcall_error error;
        if (library_.engine_create(&config, &handle_, &error) != RANKCALL_OK) {
            Failed("Initialize", error);
            return false;
        }
        library_.engine_register_status_hook(handle_, RunStatusHook, this, nullptr);
        for (int16_t type = 0; type < static_cast<int16_t>(UNO_48); type++) {
            PassOnHooks(type);
        }
        return true;
    }

    template <typename Hook>
    void RegisterOnce(std::array<Hook, UNO_48> &hooks, int16_t type, const Hook &hook, const char *what) {
        std::lock_guard<std::mutex> lock(setUpLock_);
        if (hook == nullptr || type < 0 || type >= static_cast<int16_t>(UNO_48) || hooks[type] != nullptr) {
            TTP_LOG_ERROR("rankcall: a " << what << " for type " << type
                                         << " is ignored: it is null, out of range or not the first");
            return;
        }
        hooks[type] = hook;
        if (handle_ != nullptr) {
            PassOnHooks(type);
        }
    }

    // The library keeps the first that it is given, so passing one on twice is harmless.
    void PassOnHooks(int16_t type) {
        if (replyHooks_[type] != nullptr) {
            library_.engine_register_reply_hook(handle_, type, RunReplyHook, &replyHooks_[type], nullptr);
        }
        if (parsers_[type] != nullptr) {
            library_.engine_register_parser(handle_, type, RunParser, this, nullptr);
        }
    }

    void RegisterWith(const AccTcpServerPtr &server) {
        const std::shared_ptr<Core> self = shared_from_this();
        for (int16_t type : REQUEST_TYPES) {
            server->RegisterRequestSentHandler(
                type,
                [self](AccMsgSentResult result, const AccMsgHeader &header, const AccDataBufferPtr &context) {
                    return self->HandleCallback(result, header, context.Get());
                });
        }
        for (int16_t type : REPLY_TYPES) {
            server->RegisterNewRequestHandler(
                type, [self](const AccTcpRequestContext &request) { return self->HandleReply(request); });
        }
    }

    TResult HandleCallback(AccMsgSentResult result, const AccMsgHeader &header,
                           const AccDataBuffer *context) {
        const uint32_t size = context != nullptr ? context->DataLen() : 0;
        const rankcall_code code = library_.engine_handle_callback(
            handle_, result, context != nullptr ? context->DataPtrVoid() : nullptr, size, nullptr);
        return code == RANKCALL_OK ? TTP_OK : Rejected("callback", header.type, size, code);
    }

    TResult HandleReply(const AccTcpRequestContext &request) {
        const rankcall_code code =
            library_.engine_handle_reply(handle_, request.MsgType(), request.DataPtr(), request.DataLen(),
                                         const_cast<AccTcpRequestContext *>(&request), nullptr);
        return code == RANKCALL_OK ? TTP_OK : Rejected("reply", request.MsgType(), request.DataLen(), code);
    }

    // Late events are normal, and malformed ones may come in floods, so only an action's first is an error.
    [[gnu::cold, gnu::noinline]] TResult Rejected(const char *event, int type, uint32_t size,
                                                  rankcall_code code) {
        if (code == RANKCALL_ERR_ARGUMENT && !malformedLogged_.exchange(true)) {
            TTP_LOG_ERROR("rankcall: rejected a " << event << " of type " << type << " and " << size
                                                  << " bytes: its size, status or rank is out of range");
        } else if (debug_ && code != RANKCALL_ERR_FORKED) {
            TTP_LOG_DEBUG("rankcall: rejected a " << event << " of type " << type << ": "
                                                  << library_.code_name(code));
        }
        return TTP_ERROR;
    }

    static int32_t Send(void *user, const rankcall_offer *offer) {
        Transport &transport = *static_cast<Transport *>(user);
        transport.stuckRanks.NoteOffer(*offer);
        return Contained("preparing a send",
                         [&] { return transport.outbox.Send(transport.send, transport.worldSize, *offer); });
    }

    static const AccTcpRequestContext &RequestOf(const rankcall_message *message) {
        return *static_cast<const AccTcpRequestContext *>(message->tag);
    }

    static void RunReplyHook(void *hook, const rankcall_message *message) {
        Contained("a reply hook",
                  [&] { return (*static_cast<AccExtraNewReqHandler *>(hook))(RequestOf(message)); });
    }

    static void RunParser(void *user, const rankcall_message *message, rankcall_reply *reply) {
        Contained("a parser", [&] {
            TTPReplyMsg parsed = {TTP_ERROR, reply->sn, reply->rank};
            Core &core = *static_cast<Core *>(user);
            core.parsers_[message->type](RequestOf(message), parsed);
            core.stuckRanks_.NoteReply(RequestOf(message), parsed);
            reply->status = parsed.status;
            reply->sn = parsed.sn;
            reply->rank = parsed.rank;
            return TTP_OK;
        });
    }

    static void RunStatusHook(void *user, const int32_t *ranks, size_t count) {
        Contained("the status hook", [&] {
            Core &core = *static_cast<Core *>(user);
            std::unique_lock<std::mutex> lock(core.setUpLock_);
            const MarkRankStatusMethod hook = core.statusHook_;
            lock.unlock();
            std::vector<int32_t> blamed(ranks, ranks + count);
            if (core.FollowsLinks()) {
                core.stuckRanks_.AddTo(blamed);
            }
            return hook != nullptr ? hook(blamed) : TTP_OK;
        });
    }

    // Set by the first Initialize, before anything can read them.
    Library library_;
    rankcall_engine *handle_ = nullptr;
    bool debug_ = false;

    std::atomic<int32_t> policy_{RANKCALL_POLICY_DEFAULT};
    std::atomic<int32_t> worldSize_{0};
    std::atomic<int64_t> linkGraceMs_{0};
    std::atomic<bool> watchingLinks_{false};
    std::atomic<bool> malformedLogged_{false};
    StuckRanks stuckRanks_;

    std::mutex setUpLock_; // Held to change what follows.
    std::unique_ptr<Transport> transport_;
    std::array<AccExtraNewReqHandler, UNO_48> replyHooks_;
    std::array<AccExtraNewReqReplyParseHandler, UNO_48> parsers_;
    MarkRankStatusMethod statusHook_;

    std::shared_ptr<Core> abandoned_;
};

// ---- Finding the core ----

// The header has no member for the core and a defaulted destructor, so the core is kept in the class's send
// function: a functor that is never called, and whose last copy closes the core as the class is destroyed.
struct Anchor {
    std::shared_ptr<Core> core;
    std::shared_ptr<void> closer;

    TResult operator()(int16_t, const AccDataBufferPtr &, std::vector<int32_t> &,
                       const std::vector<AccDataBufferPtr> &) const {
        return TTP_ERROR;
    }
};

std::shared_ptr<Core> CoreIn(ActionMsgSend &member) {
    if (member == nullptr) {
        auto core = std::make_shared<Core>();
        member = Anchor{core, std::shared_ptr<void>(nullptr, [core](void *) { core->Close(); })};
    }
    return member.target<Anchor>()->core;
}

// How functions outside the class reach its private members. Initialize sets it.
std::atomic<std::shared_ptr<Core> (*)(ActionEngine &)> initialisedCoreOf{nullptr};

std::shared_ptr<Core> InitialisedCore(ActionEngine *engine) {
    const auto find = initialisedCoreOf.load();
    return engine != nullptr && find != nullptr ? find(*engine) : nullptr;
}

} // namespace

TResult ActionEngine::Initialize(AccTcpServerPtr mServer, const ActionMsgSend &sendFunc, int32_t worldSize) {
    initialisedCoreOf =
        +[](ActionEngine &engine) { return engine.inited_.load() ? CoreIn(engine.actionSend_) : nullptr; };
    const TResult result = Contained(
        "Initialize", [&] { return CoreIn(actionSend_)->Initialize(mServer, sendFunc, worldSize); });
    if (result == TTP_OK) {
        inited_.store(true);
    }
    return result;
}

TResult ActionEngine::Process(ActionOp opcode, std::vector<ActionInfo> &info, bool waitReply, uint16_t sn,
                              uint32_t retryTimes) {
    // Nothing touches `this` once the action runs, because another thread may destroy it to end the action.
    const std::shared_ptr<Core> core = InitialisedCore(this);
    if (core == nullptr) {
        TTP_LOG_ERROR("rankcall: Process: the engine is not initialised");
        return TTP_ERROR;
    }
    return Contained("Process", [&] { return core->Process(opcode, info, waitReply, sn, retryTimes); });
}

void ActionEngine::ReplyRegister(int16_t msgType, const AccExtraNewReqHandler &h) {
    CoreIn(actionSend_)->RegisterReplyHook(msgType, h);
}

void ActionEngine::ReplyParseRegister(int16_t msgType, const AccExtraNewReqReplyParseHandler &h) {
    CoreIn(actionSend_)->RegisterParser(msgType, h);
}

void ActionEngine::RankStatusRegister(const MarkRankStatusMethod &h) {
    CoreIn(actionSend_)->RegisterStatusHook(h);
}

} // namespace ttp
} // namespace ock

namespace rankcall {
namespace mindio {

using ock::ttp::ActionEngine;
using ock::ttp::InitialisedCore;

bool LinkGone(ActionEngine *engine, int32_t rank) {
    const auto core = InitialisedCore(engine);
    return core != nullptr && core->LinkGone(rank);
}

bool DeclareLost(ActionEngine *engine, int32_t rank) {
    const auto core = InitialisedCore(engine);
    return core != nullptr && core->DeclareLost(rank);
}

bool DeclareBack(ActionEngine *engine, int32_t rank) {
    const auto core = InitialisedCore(engine);
    return core != nullptr && core->DeclareBack(rank);
}

bool Cancel(ActionEngine *engine) {
    const auto core = InitialisedCore(engine);
    return core != nullptr && core->Cancel();
}

std::string Report(ActionEngine *engine) {
    const auto core = InitialisedCore(engine);
    return core != nullptr ? core->Report() : "";
}

} // namespace mindio
} // namespace rankcall
