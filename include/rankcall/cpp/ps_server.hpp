// The tables of a parameter server, and a server for them. docs/ps.md describes both.
#ifndef RANKCALL_CPP_PS_SERVER_HPP
#define RANKCALL_CPP_PS_SERVER_HPP

#include <memory>

#include "../ps.h"
#include "transport.hpp"

namespace rankcall::paddle {

// The C struct, whose other fields may be set afterwards. `kind` is RANKCALL_PS_DENSE or the like.
struct PsTable : rankcall_ps_table {
    PsTable(uint32_t table_id, int32_t table_kind, int64_t table_size = 0, double rate = 0) noexcept
        : rankcall_ps_table(detail::Sized<rankcall_ps_table>()) {
        id = table_id;
        kind = table_kind;
        size = table_size;
        learning_rate = rate;
    }
};

// A job's tables: those that are declared, and those in the text form of Paddle's PSParameter.
struct PsTables {
    std::vector<rankcall_ps_table> declared;
    std::string text;

    // The tables for the C ABI. They point into this object.
    rankcall_ps_tables View() const noexcept {
        auto tables = detail::Sized<rankcall_ps_tables>();
        tables.text = text.empty() ? nullptr : text.c_str();
        tables.declared = declared.data();
        tables.declared_count = declared.size();
        return tables;
    }
};

// The C struct with all its defaults. PsServer sets its `tables` and `listen`.
struct PsServerOptions : rankcall_ps_server_config {
    PsServerOptions() noexcept : rankcall_ps_server_config(detail::Sized<rankcall_ps_server_config>()) {}
};

// Serves on the library's threads until it is destroyed, or a client stops it.
class PsServer {
public:
    // `listen` is "HOST:PORT". Port 0 takes a free one.
    PsServer(const PsTables &tables, const std::string &listen, PsServerOptions options = {}) {
        const rankcall_ps_tables view = tables.View();
        options.tables = &view;
        options.listen = listen.c_str();
        if (options.transport != nullptr) {
            state_->transport = *options.transport;
        }
        const rankcall_transport guarded = detail::WithGuardedSink(state_->transport);
        options.transport = &guarded;
        detail::Call(rankcall_ps_server_create, &options, state_->server.out());
    }

    std::string address() const { return detail::Text(rankcall_ps_server_address, Get()); }

    // Returns whether a client has stopped the server in time.
    bool wait(int64_t timeout_ms = -1) {
        return detail::CallAllowing({RANKCALL_ERR_TIMEOUT}, rankcall_ps_server_wait, Get(), timeout_ms) ==
               RANKCALL_OK;
    }

private:
    // The library keeps the address of `transport`, which a move must not change.
    struct State {
        rankcall_transport transport = Transport();
        detail::Handle<rankcall_ps_server, rankcall_ps_server_destroy> server;
    };

    rankcall_ps_server *Get() const noexcept { return state_ ? state_->server.get() : nullptr; }

    std::unique_ptr<State> state_ = std::make_unique<State>();
};

} // namespace rankcall::paddle

#endif
