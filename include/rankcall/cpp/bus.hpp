// The MessageBus of Paddle's FleetExecutor. docs/cpp-paddle.md says how it differs from the original.
#ifndef RANKCALL_CPP_BUS_HPP
#define RANKCALL_CPP_BUS_HPP

#include <unordered_map>

#include "../bus.h"
#include "future.hpp"
#include "interceptor_message.hpp"
#include "threads.hpp"
#include "transport.hpp"

namespace rankcall::paddle {

class MessageBus {
public:
    using Handler = std::function<void(const InterceptorMessage &)>;

    MessageBus() : MessageBus(Transport()) {}
    explicit MessageBus(const Transport &transport) {
        const auto state = state_.get();
        state->transport = transport;
        const rankcall_transport guarded = detail::WithGuardedSink(state->transport);
        detail::Call(rankcall_bus_create, &guarded, &state->bus);
    }

    // Takes the carrier's place: `handler` gets the messages with this dst_id, in order, on a thread of its
    // own. What it throws is thrown again by the next Send, Barrier or DispatchMsgToCarrier outside a
    // handler.
    void AddInterceptor(int64_t id, Handler handler) {
        const auto state = state_.get();
        if (!handler) {
            throw Error(RANKCALL_ERR_ARGUMENT, "the interceptor's handler is empty");
        }
        detail::Call(rankcall_bus_add_interceptor, state->bus, id);
        state->handlers.Add([state, id, handler = std::move(handler)] { state->Serve(id, handler); });
    }

    void Init(int64_t rank, const std::unordered_map<int64_t, std::string> &rank_to_addr,
              const std::string &addr) {
        std::vector<const char *> table;
        for (const auto &[peer, address] : rank_to_addr) {
            if (peer < 0 || peer >= RANKCALL_TRANSPORT_MAX_PEERS) {
                throw Error(RANKCALL_ERR_ARGUMENT, "rank " + std::to_string(peer) + " is not from 0 to " +
                                                       std::to_string(RANKCALL_TRANSPORT_MAX_PEERS - 1));
            }
            table.resize(std::max(table.size(), static_cast<size_t>(peer) + 1), "");
            table[static_cast<size_t>(peer)] = address.c_str();
        }
        // Paddle's executor describes a single rank that does not listen as {{0, ""}}.
        if (table.size() == 1 && *table[0] == '\0') {
            table.clear();
        }
        detail::Call(rankcall_bus_init, state_.get()->bus, detail::Narrow<int32_t>(rank, "rank"),
                     table.data(), table.size(), addr.c_str());
    }

    bool IsInit() const {
        int32_t initialised = 0;
        detail::Call(rankcall_bus_is_init, state_.get()->bus, &initialised);
        return initialised != 0;
    }

    // Returns whether the message is in its interceptor's queue. After false, LastError has the cause.
    bool Send(int64_t dst_rank, const InterceptorMessage &interceptor_message, int64_t timeout_ms = -1) {
        const auto state = state_.get();
        std::vector<rankcall_bus_var> vars;
        const rankcall_bus_message message = interceptor_message.View(vars);
        return state->Try(rankcall_bus_send, detail::Narrow<int32_t>(dst_rank, "rank"), &message, timeout_ms,
                          nullptr);
    }

    // Returns whether the message is in the queue of an interceptor of this rank.
    bool DispatchMsgToCarrier(const InterceptorMessage &interceptor_message) {
        const auto state = state_.get();
        std::vector<rankcall_bus_var> vars;
        const rankcall_bus_message message = interceptor_message.View(vars);
        return state->Try(rankcall_bus_dispatch, &message);
    }

    // Throws if a rank is dead or late, and names it.
    void Barrier(int64_t timeout_ms = -1) {
        const auto state = state_.get();
        state->ThrowFromHandlers();
        detail::Call(rankcall_bus_barrier, state->bus, timeout_ms, nullptr);
    }

    // On rank 0, `from` must be the rank that has arrived, because rank 0 counts each rank only once.
    void IncreaseBarrierCount(int64_t from = 0) {
        detail::Call(rankcall_bus_increase_barrier_count, state_.get()->bus,
                     detail::Narrow<int32_t>(from, "rank"));
    }

    // Why the latest Send or DispatchMsgToCarrier, on any thread, returned false.
    std::optional<Error> LastError() const { return state_.get()->failures.Last(); }

private:
    struct State {
        void Serve(int64_t id, const Handler &handler) noexcept {
            for (rankcall_code code = RANKCALL_OK; code != RANKCALL_ERR_HANDLE;) {
                auto received = detail::Sized<rankcall_bus_message>();
                try {
                    code = rankcall_bus_recv(bus, &id, -1, &received, nullptr);
                    if (code == RANKCALL_OK) {
                        handler(InterceptorMessage(received));
                    } else if (code != RANKCALL_ERR_CANCELLED && code != RANKCALL_ERR_HANDLE) {
                        throw Error(std::exchange(code, RANKCALL_ERR_HANDLE),
                                    "interceptor " + std::to_string(id) + " can take no more messages");
                    }
                } catch (...) {
                    failures.Record(std::current_exception());
                }
                rankcall_bus_message_release(&received);
            }
        }

        // One handler's exception must not abort another handler.
        void ThrowFromHandlers() {
            if (!handlers.RunsThisThread()) {
                failures.ThrowUnread();
            }
        }

        template <typename Function, typename... Arguments>
        bool Try(Function function, Arguments... arguments) {
            ThrowFromHandlers();
            try {
                detail::Call(function, bus, arguments...);
                return true;
            } catch (const Error &error) {
                if (detail::IsMisuse(error)) {
                    throw;
                }
                failures.SetLast(error);
                return false;
            }
        }

        void Close() noexcept {
            rankcall_bus_destroy(bus, nullptr);
            handlers.Finish();
            failures.LogUnread("a MessageBus", transport);
        }

        rankcall_bus *bus = nullptr;
        Transport transport;
        detail::Failures failures;
        detail::Pool handlers{SIZE_MAX}; // Each interceptor occupies one thread.
    };

    detail::Owner<State> state_;
};

} // namespace rankcall::paddle

#endif
