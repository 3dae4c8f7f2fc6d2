// Paddle's simple RpcServer. docs/cpp-paddle.md says how it differs from the original.
#ifndef RANKCALL_CPP_RPC_HPP
#define RANKCALL_CPP_RPC_HPP

#include <charconv>
#include <cstdlib>

#include "../rpc.h"
#include "archive.hpp"
#include "future.hpp"
#include "threads.hpp"
#include "transport.hpp"

namespace rankcall::paddle {

class RpcService;

struct RpcMessageHead {
    RpcService *service = nullptr;
    uint64_t request = 0; // Numbers the calls of its client.
    int client_id = 0;
    int server_id = 0;
    enum { REQUEST, RESPONSE } message_type = REQUEST;
    int consumer_id = 0;
    uint64_t id = 0; // Names the request to send_response.
};

using RpcCallback = std::function<void(const RpcMessageHead &, BinaryArchive &)>;

// What add_service points to. It lives until it is removed, or its server is destroyed.
class RpcService {
public:
    // Requests name a service by the caller's own pointer, whichever rank they go to.
    RpcService *remote_pointer(int rank) {
        uint64_t remote = 0;
        detail::Call(rankcall_rpc_remote_handle, rpc_, handle_, rank, &remote);
        return this;
    }
    RpcCallback &callback() { return callback_; }
    void increase_request() { detail::Call(rankcall_rpc_increase_request, rpc_, handle_); }
    void decrease_request() { detail::Call(rankcall_rpc_decrease_request, rpc_, handle_); }

private:
    friend class RpcServer;

    rankcall_rpc *rpc_ = nullptr;
    uint64_t handle_ = 0;
    RpcCallback callback_;
    bool simplex_ = true;
};

class RpcServer {
public:
    // `endpoints` has the "HOST:PORT" of every rank.
    RpcServer(int rank, std::vector<std::string> endpoints, const Transport &transport = {}) {
        const auto state = state_.get();
        state->settings.rank = rank;
        state->settings.endpoints = std::move(endpoints);
        state->settings.transport = transport;
    }

    // The global server needs this for TLS, or for addresses other than loopback. It replaces what the four
    // setters of times and retries have set.
    void set_transport(const Transport &transport) { Change()->transport = transport; }

    // All setters throw once initialize has been called. A negative time means no limit.
    void set_connection_num(int n) { Change()->connections = n; }
    void set_thread_num(int n) { Change()->threads = n; }
    void set_connection_type(const std::string &conn_type) { Change()->connection_type = conn_type; }
    void set_connection_idle_timeout_sec(int timeout_sec) {
        Change()->transport.idle_timeout_ms = int64_t{timeout_sec} * 1000;
    }
    void set_max_retry(int retry_cnt) { Change()->transport.max_retry = retry_cnt == 0 ? -1 : retry_cnt; }
    void set_connect_timeout_ms(int timeout_ms) { Change()->transport.connect_timeout_ms = timeout_ms; }
    void set_client_timeout_ms(int timeout_ms) { Change()->transport.call_timeout_ms = timeout_ms; }

    // Every rank makes these four calls in the same order. They throw if a rank is dead, late or out of step.
    void initialize(int64_t timeout_ms = -1) {
        const auto state = state_.get();
        detail::Call(rankcall_rpc_initialize, state->Create(), timeout_ms, nullptr);
    }

    // A simplex service may answer later, from any thread. What `callback` throws fails that request.
    void *add_service(RpcCallback callback, bool simplex = true, int64_t timeout_ms = -1) {
        const auto state = state_.get();
        if (!callback) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the service's callback is empty");
        }
        rankcall_rpc *const rpc = state->Created();
        detail::FutureHandle added;
        RpcService *service = nullptr;
        {
            // A request may arrive before add_service has ended. The lock holds it up until the service is in
            // `services`.
            const std::lock_guard<std::mutex> lock(state->mutex);
            uint64_t handle = 0;
            detail::Call(rankcall_rpc_add_service, rpc, &handle, timeout_ms, added.out());
            const auto [entry, is_new] = state->services.try_emplace(handle, std::make_shared<RpcService>());
            service = entry->second.get();
            // A call that resumes one that timed out keeps the first callback, which may be running.
            if (is_new) {
                service->rpc_ = rpc;
                service->handle_ = handle;
                service->callback_ = std::move(callback);
                service->simplex_ = simplex;
                state->handles[service] = handle;
            }
        }
        detail::Await(added);
        return service;
    }

    // These two wait for the outstanding calls, and then throw the first failure that nobody has read.
    void remove_service(void *service, int64_t timeout_ms = -1) {
        const auto state = state_.get();
        state->RefuseInCallback("remove_service");
        rankcall_rpc *const rpc = state->Created();
        const uint64_t handle = state->HandleOf(service);
        detail::Call(rankcall_rpc_remove_service, rpc, handle, timeout_ms, nullptr);
        state->TakeService(handle);
        state->failures->ThrowUnread();
    }
    void finalize(int64_t timeout_ms = -1) {
        const auto state = state_.get();
        state->RefuseInCallback("finalize");
        detail::Call(rankcall_rpc_finalize, state->Created(), timeout_ms, nullptr);
        state->failures->ThrowUnread();
    }

    // `callback` may be empty, and runs only if there is a response. The future is ready after it, and
    // carries the failure of the request or what the callback threw. It may be dropped.
    Future<void> send_request_ex(int server_id, int consumer_id, void *service, size_t n, BinaryArchive *oars,
                                 RpcCallback callback) {
        const auto state = state_.get();
        rankcall_rpc *const rpc = state->Created();
        const std::vector<rankcall_rpc_part> parts = Parts(n, oars);
        auto request = detail::Sized<rankcall_rpc_request>();
        request.service = state->HandleOf(service);
        request.tag = state->failures->NewTicket().number;
        request.parts = parts.data();
        request.part_count = parts.size();
        request.rank = server_id;
        request.consumer_id = consumer_id;

        const auto call = std::make_shared<Call>();
        call->callback = std::move(callback);
        Future<void> future(call->promise.get_future(), state->failures, {request.tag});
        {
            const std::lock_guard<std::mutex> lock(state->mutex);
            state->calls.emplace(request.tag, call);
        }
        try {
            detail::Call(rankcall_rpc_send_request, rpc, &request, -1);
        } catch (...) {
            state->TakeCall(request.tag);
            throw;
        }
        return future;
    }
    Future<void> send_request(int server_id, void *service, size_t n, BinaryArchive *oars,
                              RpcCallback callback) {
        return send_request_ex(server_id, 0, service, n, oars, std::move(callback));
    }
    Future<void> send_request_wrapper(int server_id, void *service, BinaryArchive &oar,
                                      RpcCallback callback) {
        return send_request_ex(server_id, 0, service, 1, &oar, std::move(callback));
    }
    Future<void> send_request_consumer(int server_id, int consumer_id, void *service, BinaryArchive &oar,
                                       RpcCallback callback) {
        return send_request_ex(server_id, consumer_id, service, 1, &oar, std::move(callback));
    }

    void send_response(RpcMessageHead head, size_t n, BinaryArchive *oars) {
        const std::vector<rankcall_rpc_part> parts = Parts(n, oars);
        detail::Call(rankcall_rpc_reply, state_.get()->Created(), head.id, parts.data(), parts.size());
    }
    void send_response(RpcMessageHead head, BinaryArchive &oar) { send_response(head, 1, &oar); }

    // Answers a request with a failure, for a simplex service that learns of one after its callback.
    void send_failure(RpcMessageHead head, const std::string &why) {
        detail::Call(rankcall_rpc_fail, state_.get()->Created(), head.id, why.c_str());
    }

private:
    struct Settings {
        int rank = 0, connections = 1, threads = 10;
        std::vector<std::string> endpoints;
        std::string connection_type = "pooled";
        Transport transport;
    };

    struct Call {
        RpcCallback callback;
        std::promise<void> promise;
    };

    struct State : std::enable_shared_from_this<State> {
        rankcall_rpc *Create() {
            const std::lock_guard<std::mutex> lock(mutex);
            if (closed) {
                throw Error(RANKCALL_ERR_CANCELLED, "the server has been destroyed");
            }
            if (rpc == nullptr) {
                const std::vector<const char *> table = detail::CStrings(settings.endpoints);
                auto config = detail::Sized<rankcall_rpc_config>();
                config.table = table.data();
                config.rank_count = table.size();
                config.rank = settings.rank;
                config.connections = settings.connections;
                config.connection_type = settings.connection_type.c_str();
                const rankcall_transport guarded = detail::WithGuardedSink(settings.transport);
                config.transport = &guarded;
                detail::Call(rankcall_rpc_create, &config, &rpc);
                const size_t threads =
                    std::max(static_cast<size_t>(std::max(settings.threads, 1)), table.size());
                handlers.SetLimit(threads);
                callbacks.SetLimit(threads);
                try {
                    puller.Start([this] { return Pull(); });
                } catch (...) {
                    rankcall_rpc_destroy(std::exchange(rpc, nullptr), nullptr);
                    throw;
                }
            }
            return rpc;
        }

        rankcall_rpc *Created() {
            const std::lock_guard<std::mutex> lock(mutex);
            if (rpc == nullptr) {
                throw Error(RANKCALL_ERR_STATE, "initialize has not been called");
            }
            return rpc;
        }

        uint64_t HandleOf(const void *service) {
            const std::lock_guard<std::mutex> lock(mutex);
            const auto found = handles.find(service);
            if (found == handles.end()) {
                throw Error(RANKCALL_ERR_ARGUMENT,
                            "the service is not from this server's add_service, or has been removed");
            }
            return found->second;
        }

        // The caller drops the service, so what its callback has captured is destroyed without the lock.
        std::shared_ptr<RpcService> TakeService(uint64_t handle) {
            const std::lock_guard<std::mutex> lock(mutex);
            auto entry = services.extract(handle);
            if (!entry) {
                return nullptr;
            }
            handles.erase(entry.mapped().get());
            return std::move(entry.mapped());
        }

        std::shared_ptr<RpcService> FindService(uint64_t handle) {
            const std::lock_guard<std::mutex> lock(mutex);
            const auto found = services.find(handle);
            return found == services.end() ? nullptr : found->second;
        }

        std::shared_ptr<Call> TakeCall(uint64_t tag) {
            const std::lock_guard<std::mutex> lock(mutex);
            auto entry = calls.extract(tag);
            return entry ? std::move(entry.mapped()) : nullptr;
        }

        void RefuseInCallback(const std::string &name) const {
            if (handlers.RunsThisThread() || callbacks.RunsThisThread()) {
                throw Error(RANKCALL_ERR_STATE, name + " would wait for the callback that has called it");
            }
        }

        // Hands the next message to a pool. Returns false once no more can come.
        bool Pull() noexcept {
            auto message = detail::Sized<rankcall_rpc_message>();
            rankcall_code code = RANKCALL_ERR_INTERNAL;
            try {
                code = detail::CallAllowing({RANKCALL_ERR_CANCELLED, RANKCALL_ERR_STATE}, rankcall_rpc_next,
                                            rpc, -1, &message);
                if (code == RANKCALL_OK) {
                    Dispatch(message);
                }
            } catch (...) {
                failures->Record(std::current_exception());
                if (code == RANKCALL_OK && message.type == RANKCALL_RPC_REQUEST) {
                    rankcall_rpc_fail(rpc, message.id, "the server is out of memory or threads", nullptr);
                } else if (code == RANKCALL_OK) {
                    rankcall_rpc_release_response(rpc, message.id, nullptr);
                }
            }
            return code == RANKCALL_OK || code == RANKCALL_ERR_CANCELLED;
        }

        void Dispatch(const rankcall_rpc_message &message) {
            RpcMessageHead head;
            head.request = message.request;
            head.client_id = message.client_id;
            head.server_id = message.server_id;
            head.consumer_id = message.consumer_id;
            head.id = message.id;
            const std::shared_ptr<RpcService> service = FindService(message.service);
            head.service = service.get();
            BinaryArchive payload;
            payload.Write(message.data, message.size);
            if (message.type == RANKCALL_RPC_REQUEST) {
                // The captured shared_ptr keeps alive a service that is removed while its callback runs.
                handlers.Add([self = shared_from_this(), service, head,
                              payload = std::move(payload)]() mutable { self->Serve(head, payload); });
                return;
            }
            head.message_type = RpcMessageHead::RESPONSE;
            std::exception_ptr failure;
            if (message.code != RANKCALL_OK) {
                failure = std::make_exception_ptr(Error(message.code, message.failure));
            }
            callbacks.Add([self = shared_from_this(), head, payload = std::move(payload), tag = message.tag,
                           failure]() mutable { self->Complete(head, payload, tag, failure); });
        }

        void Serve(const RpcMessageHead &head, BinaryArchive &payload) noexcept {
            int32_t withdrawn = 0;
            // Only a request whose caller has given up can outlast its service.
            if (head.service == nullptr ||
                rankcall_rpc_is_withdrawn(rpc, head.id, &withdrawn, nullptr) != RANKCALL_OK || withdrawn) {
                rankcall_rpc_fail(rpc, head.id, "the request was withdrawn", nullptr);
                return;
            }
            try {
                head.service->callback_(head, payload);
                if (!head.service->simplex_) {
                    // The library refuses this if the callback has answered.
                    rankcall_rpc_fail(rpc, head.id, "the service returned without a response", nullptr);
                }
            } catch (...) {
                const std::exception_ptr thrown = std::current_exception();
                // If the request has its answer already, only this rank can still be told.
                if (rankcall_rpc_fail(rpc, head.id, detail::Describe(thrown).c_str(), nullptr) !=
                    RANKCALL_OK) {
                    failures->Record(thrown);
                }
            }
        }

        void Complete(const RpcMessageHead &head, BinaryArchive &payload, uint64_t tag,
                      std::exception_ptr failure) noexcept {
            const std::shared_ptr<Call> call = TakeCall(tag);
            if (call == nullptr) {
                return; // Close has failed it.
            }
            try {
                if (!failure && call->callback) {
                    call->callback(head, payload);
                }
            } catch (...) {
                failure = std::current_exception();
            }
            // The release lets finalize end, so the failure must be on record before it.
            if (failure) {
                failures->Record({tag}, failure);
            }
            rankcall_rpc_release_response(rpc, head.id, nullptr);
            failure ? call->promise.set_exception(failure) : call->promise.set_value();
        }

        void Close() noexcept {
            {
                const std::lock_guard<std::mutex> lock(mutex);
                closed = true;
            }
            puller.Stop([this] { rankcall_rpc_cancel(rpc, nullptr); });
            rankcall_rpc_destroy(rpc, nullptr);
            // A handler may be waiting for one of these calls, so they fail before the pools are joined.
            std::map<uint64_t, std::shared_ptr<Call>> unanswered;
            {
                const std::lock_guard<std::mutex> lock(mutex);
                unanswered.swap(calls);
            }
            for (const auto &[tag, call] : unanswered) {
                const auto failure = std::make_exception_ptr(
                    Error(RANKCALL_ERR_CANCELLED, "the server was destroyed before the response came"));
                failures->Record({tag}, failure);
                call->promise.set_exception(failure);
            }
            handlers.Finish();
            callbacks.Finish();
            failures->LogUnread("an RpcServer", settings.transport);
        }

        std::mutex mutex; // Guards the fields down to `calls`. The first two are fixed once `rpc` is set.
        Settings settings;
        rankcall_rpc *rpc = nullptr;
        bool closed = false;
        std::map<uint64_t, std::shared_ptr<RpcService>> services;
        std::map<const void *, uint64_t> handles;
        std::map<uint64_t, std::shared_ptr<Call>> calls;

        const std::shared_ptr<detail::Failures> failures = std::make_shared<detail::Failures>();
        detail::Puller puller;
        // Responses have their own threads, so that every handler may wait for a call of its own.
        detail::Pool handlers{1}, callbacks{1};
    };

    // Holds the lock until the end of the expression that changes a setting.
    struct LockedSettings {
        Settings *operator->() const { return &state->settings; }

        std::shared_ptr<State> state;
        std::unique_lock<std::mutex> lock;
    };

    LockedSettings Change() {
        const auto state = state_.get();
        std::unique_lock<std::mutex> lock(state->mutex);
        if (state->rpc != nullptr) {
            throw Error(RANKCALL_ERR_STATE, "settings must be made before initialize");
        }
        return {state, std::move(lock)};
    }

    static std::vector<rankcall_rpc_part> Parts(size_t n, BinaryArchive *archives) {
        std::vector<rankcall_rpc_part> parts;
        for (size_t i = 0; i < n; i++) {
            detail::RequirePointer(archives, "the array of archives");
            parts.push_back({archives[i].Buffer(), archives[i].Length()});
        }
        return parts;
    }

    detail::Owner<State> state_;
};

} // namespace rankcall::paddle

namespace rankcall::detail {

inline paddle::RpcServer RpcServerFromEnvironment() {
    const auto variable = [](const std::string &name) {
        const char *value = std::getenv(name.c_str());
        if (value == nullptr || *value == '\0') {
            throw Error(RANKCALL_ERR_ARGUMENT, name + " is not set");
        }
        return std::string(value);
    };
    const std::string id = variable("PADDLE_TRAINER_ID"), list = variable("PADDLE_TRAINER_ENDPOINTS");
    int rank = 0;
    const auto parsed = std::from_chars(id.data(), id.data() + id.size(), rank);
    if (parsed.ec != std::errc() || parsed.ptr != id.data() + id.size()) {
        throw Error(RANKCALL_ERR_ARGUMENT, "PADDLE_TRAINER_ID must be a whole number, not \"" + id + "\"");
    }
    std::vector<std::string> endpoints(1);
    for (const char letter : list) {
        letter == ',' ? void(endpoints.emplace_back()) : endpoints.back().push_back(letter);
    }
    return paddle::RpcServer(rank, std::move(endpoints));
}

} // namespace rankcall::detail

namespace rankcall::paddle {

// The server of the rank PADDLE_TRAINER_ID among PADDLE_TRAINER_ENDPOINTS. It is never destroyed, so that a
// callback which is still running cannot hold up the end of the process.
inline RpcServer &global_rpc_server() {
    static RpcServer *const server = new RpcServer(detail::RpcServerFromEnvironment());
    return *server;
}

} // namespace rankcall::paddle

#endif
