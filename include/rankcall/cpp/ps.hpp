// The client of Paddle's parameter server. docs/cpp-paddle.md says how it differs from the original.
#ifndef RANKCALL_CPP_PS_HPP
#define RANKCALL_CPP_PS_HPP

#include "../ps.h"
#include "future.hpp"
#include "ps_closure.hpp"
#include "ps_server.hpp"
#include "threads.hpp"

namespace rankcall::paddle {

// A piece of a dense table. Those of a call, end to end, are as long as the table.
struct Region {
    Region() = default;
    Region(char *bytes, size_t byte_count) : data(bytes), size(byte_count) {}
    Region(float *values, size_t count)
        : data(reinterpret_cast<char *>(values)), size(count * sizeof(float)) {}

    char *data = nullptr;
    size_t size = 0; // In bytes.
};

// A future gives 0, or -1 with the cause in last_error. Every call copies what it sends. The future of a call
// that fills your memory waits in its destructor, so nothing is written after it has gone.
class BrpcPsClient {
public:
    using Status = Future<int32_t>;
    using MsgHandlerFunc = std::function<int32_t(int msg_type, int from_client_id, const std::string &msg)>;

    // `servers` has the "HOST:PORT" of each. Messages from other clients come only if `listen` is given.
    BrpcPsClient(const PsTables &tables, const std::vector<std::string> &servers, int client_id = 0,
                 const Transport &transport = {}, const std::string &listen = "") {
        const auto state = state_.get();
        const rankcall_ps_tables view = tables.View();
        const std::vector<const char *> addresses = detail::CStrings(servers);
        auto config = detail::Sized<rankcall_ps_client_config>();
        config.tables = &view;
        config.servers = addresses.data();
        config.server_count = addresses.size();
        config.listen = listen.empty() ? nullptr : listen.c_str();
        state->transport = transport;
        const rankcall_transport guarded = detail::WithGuardedSink(state->transport);
        config.transport = &guarded;
        config.id = client_id;
        detail::Call(rankcall_ps_client_create, &config, &state->client);
        state->server_count = servers.size();
        if (!listen.empty()) {
            state->puller.Start([pulling = state.get()] { return pulling->PullMessage(); });
        }
    }

    size_t get_server_nums() const { return state_.get()->server_count; }

    // Why the latest call to end with -1, on any thread, did so.
    std::optional<Error> last_error() const { return state_.get()->failures->Last(); }

    // How many floats the calls of a table take.
    rankcall_ps_shape shape(size_t table_id) const {
        auto found = detail::Sized<rankcall_ps_shape>();
        detail::Call(rankcall_ps_client_shape, state_.get()->client, Id(table_id), &found);
        return found;
    }

    // ---- Pulls ----

    Status pull_dense(Region *regions, size_t region_num, size_t table_id) {
        const auto pieces = Pieces(regions, region_num);
        return Fetch(nullptr, rankcall_ps_client_pull_dense, Id(table_id), pieces.data(), pieces.size());
    }

    Status pull_sparse(float **select_values, size_t table_id, const uint64_t *keys, size_t num) {
        const size_t width = shape(table_id).pull_width;
        RequireRows(select_values, num);
        const auto pulled = std::make_shared<std::vector<float>>(num * width);
        const rankcall_ps_rows rows = {keys, num, pulled->data(), pulled->size()};
        const auto scatter =
            [pulled, width,
             targets = std::vector<float *>(select_values, select_values + num)](const rankcall_outcome &) {
                for (size_t i = 0; i < targets.size(); i++) {
                    std::copy_n(pulled->data() + i * width, width, targets[i]);
                }
            };
        return Fetch(scatter, rankcall_ps_client_pull_sparse, Id(table_id), &rows);
    }

    Status pull_geo_param(size_t table_id, std::vector<float> *values, std::vector<uint64_t> *keys,
                          int pserver_idx) {
        detail::RequirePointer(values, "values");
        detail::RequirePointer(keys, "keys");
        const auto split = [values, keys,
                            width = shape(table_id).pull_width](const rankcall_outcome &result) {
            const size_t count = result.size / (sizeof(uint64_t) + width * sizeof(float));
            const auto *first_key = static_cast<const uint64_t *>(result.data);
            const auto *first_value = reinterpret_cast<const float *>(first_key + count);
            keys->assign(first_key, first_key + count);
            values->assign(first_value, first_value + count * width);
        };
        return Fetch(split, rankcall_ps_client_pull_geo_param, Id(table_id), pserver_idx);
    }

    // Fills *stat, or without one prints the counts to stdout.
    Status print_table_stat(uint32_t table_id, rankcall_ps_stat *stat = nullptr) {
        const auto give = [table_id, stat](const rankcall_outcome &result) {
            rankcall_ps_stat counts;
            memcpy(&counts, result.data, sizeof counts);
            if (stat != nullptr) {
                *stat = counts;
            } else {
                std::printf("table %u has %lld rows, %lld with embedx\n", table_id,
                            static_cast<long long>(counts.rows), static_cast<long long>(counts.extended));
            }
        };
        return Fetch(give, rankcall_ps_client_table_stat, table_id);
    }

    // ---- Pushes. `done` is null or a DownpourBrpcClosure. ----

    Status push_dense_param(const Region *regions, size_t region_num, size_t table_id) {
        const auto pieces = Pieces(regions, region_num);
        return Push(nullptr, rankcall_ps_client_push_dense_param, Id(table_id), pieces.data(), pieces.size());
    }

    // Paddle's callers pad the gradient to a whole share for each server. That padding is ignored.
    Status push_dense_raw_gradient(int table_id, float *total_send_data, size_t total_send_data_size,
                                   void *done = nullptr) {
        Closure closure = Adopt(done);
        const size_t size = shape(Id(table_id)).size, servers = get_server_nums();
        const bool padded = total_send_data_size == (size / servers + 1) * servers;
        const rankcall_ps_region piece = {total_send_data, padded ? size : total_send_data_size};
        return Push(std::move(closure), rankcall_ps_client_push_dense, Id(table_id), &piece, size_t{1});
    }

    Status push_sparse_raw_gradient(size_t table_id, const uint64_t *keys, const float **update_values,
                                    size_t num, void *done = nullptr) {
        return PushRows(Adopt(done), rankcall_ps_client_push_sparse, table_id, keys, update_values, num);
    }
    Status push_sparse_raw_gradient_partial(size_t table_id, const uint64_t *keys,
                                            const float **update_values, uint32_t num, void *done,
                                            int pserver_idx) {
        return PushRows(Adopt(done), rankcall_ps_client_push_sparse_partial, table_id, keys, update_values,
                        num, pserver_idx);
    }
    Status push_sparse_param(size_t table_id, const uint64_t *keys, const float **update_values, size_t num,
                             void *done = nullptr) {
        return PushRows(Adopt(done), rankcall_ps_client_push_sparse_param, table_id, keys, update_values,
                        num);
    }

    Status push_global_step(int table_id, int64_t *total_send_data, void *done = nullptr) {
        Closure closure = Adopt(done);
        detail::RequirePointer(total_send_data, "total_send_data");
        return Push(std::move(closure), rankcall_ps_client_push_global_step, Id(table_id), *total_send_data);
    }

    // Gives -1 if a push before it has failed, and no earlier flush has said so.
    Status flush() {
        const auto job = std::make_shared<Job>(state_.get());
        job->Start(rankcall_ps_client_flush);
        if (!job->refusal) {
            job->ticket.kind = detail::Ticket::kFlush;
            const std::lock_guard<std::mutex> lock(job->state->mutex);
            if (const auto refused = std::exchange(job->state->refused_push, nullptr)) {
                job->deliver = [refused](const rankcall_outcome &) { std::rethrow_exception(refused); };
            }
        }
        return FinishInPool(job);
    }

    // ---- Commands. `epoch` is a path in the servers' data directories. ----

    Status barrier(size_t table_id, uint32_t barrier_type) {
        return Command(rankcall_ps_client_barrier, Id(table_id), static_cast<int32_t>(barrier_type));
    }
    Status shrink(uint32_t table_id) { return Command(rankcall_ps_client_shrink, table_id); }
    Status clear(uint32_t table_id = RANKCALL_PS_ALL_TABLES) {
        return Command(rankcall_ps_client_clear, table_id);
    }

    Status save(const std::string &epoch, const std::string &mode) {
        return save(RANKCALL_PS_ALL_TABLES, epoch, mode);
    }
    Status save(uint32_t table_id, const std::string &epoch, const std::string &mode) {
        return Command(rankcall_ps_client_save, table_id, epoch.c_str(), Mode(mode));
    }
    Status load(const std::string &epoch, const std::string &mode) {
        return load(RANKCALL_PS_ALL_TABLES, epoch, mode);
    }
    // The files say what kind of save they are, so the mode is not needed.
    Status load(uint32_t table_id, const std::string &epoch, const std::string & /* mode */) {
        return Command(rankcall_ps_client_load, table_id, epoch.c_str());
    }
    // A load that keeps the rows which the save lacks.
    Status merge(uint32_t table_id, const std::string &epoch) {
        return Command(rankcall_ps_client_merge, table_id, epoch.c_str());
    }

    int32_t recv_and_save_table(uint64_t table_id, const std::string &path) {
        return Command(rankcall_ps_client_recv_and_save_table, Id(table_id), path.c_str()).get();
    }

    Status start_profiler() { return Command(rankcall_ps_client_start_profiler); }
    // Fills *json, if it is given, with the profile.
    Status stop_profiler(std::string *json = nullptr) {
        const auto give = [json](const rankcall_outcome &result) {
            if (json != nullptr) {
                json->assign(static_cast<const char *>(result.data), result.size);
            }
        };
        return Fetch(give, rankcall_ps_client_stop_profiler);
    }
    Status stop_server() { return Command(rankcall_ps_client_stop_server); }

    // Waits for all calls and closes the client. It throws the first failure that nobody has read.
    void finalize_worker(int64_t timeout_ms = -1) {
        const auto state = state_.get();
        if (state->InClosure() || state->handler.RunsThisThread()) {
            throw Error(RANKCALL_ERR_STATE, "finalize_worker would wait for the callback that has called it");
        }
        rankcall_error error;
        const rankcall_code code = rankcall_ps_client_finalize(state->client, timeout_ms, nullptr, &error);
        state->AwaitJobs();
        state->failures->ThrowUnread();
        // The other codes are those of failed calls. Each of them is in `failures`, and has been thrown above
        // unless its future was read.
        if (code == RANKCALL_ERR_TIMEOUT || code == RANKCALL_ERR_CANCELLED || code == RANKCALL_ERR_FORKED ||
            code == RANKCALL_ERR_INTERNAL) {
            throw Error(code, error.message);
        }
    }

    // ---- Messages between clients ----

    // The "HOST:PORT" at which this client takes messages, or "".
    std::string address() const { return detail::Text(rankcall_ps_client_address, state_.get()->client); }

    // `clients` has the address of every client, in the order of their ids.
    int32_t create_client2client_connection(int pserver_timeout_ms, int pserver_connect_timeout_ms,
                                            int max_retry, const std::vector<std::string> &clients) {
        const std::vector<const char *> addresses = detail::CStrings(clients);
        detail::Call(rankcall_ps_client_connect_clients, state_.get()->client, addresses.data(),
                     addresses.size(), pserver_timeout_ms, pserver_connect_timeout_ms,
                     max_retry == 0 ? -1 : max_retry);
        return 0;
    }

    // Handlers run one at a time. One that throws, or returns other than 0, gives the sender -1.
    int registe_client2client_msg_handler(int msg_type, MsgHandlerFunc handler) {
        const auto state = state_.get();
        const std::lock_guard<std::mutex> lock(state->mutex);
        state->handlers[msg_type] = std::make_shared<MsgHandlerFunc>(std::move(handler));
        return 0;
    }

    Status send_client2client_msg(int msg_type, int to_client_id, const std::string &msg) {
        return Command(rankcall_ps_client_send_to_client, to_client_id, static_cast<uint32_t>(msg_type),
                       msg.data(), msg.size());
    }

private:
    using Closure = std::unique_ptr<DownpourBrpcClosure>;
    using Deliver = std::function<void(const rankcall_outcome &)>;

    struct State : std::enable_shared_from_this<State> {
        // Hands the next message to the handler's thread. Returns false once no more can come.
        bool PullMessage() noexcept {
            auto message = detail::Sized<rankcall_ps_message>();
            rankcall_code code = RANKCALL_ERR_INTERNAL;
            try {
                code = detail::CallAllowing({RANKCALL_ERR_CANCELLED, RANKCALL_ERR_STATE},
                                            rankcall_ps_client_next_message, client, -1, &message);
                if (code == RANKCALL_OK) {
                    const char *data = static_cast<const char *>(message.data);
                    handler.Add(
                        [self = shared_from_this(), message, text = std::string(data, data + message.size)] {
                            self->Answer(message, text);
                        });
                }
            } catch (...) {
                failures->Record(std::current_exception());
                rankcall_ps_client_answer(client, message.id, "the client is out of memory or threads",
                                          nullptr);
            }
            return code == RANKCALL_OK || code == RANKCALL_ERR_CANCELLED;
        }

        void Answer(const rankcall_ps_message &message, const std::string &text) noexcept {
            const int type = static_cast<int>(message.type);
            std::shared_ptr<MsgHandlerFunc> found;
            {
                const std::lock_guard<std::mutex> lock(mutex);
                if (closed) {
                    return;
                }
                if (const auto entry = handlers.find(type); entry != handlers.end()) {
                    found = entry->second;
                }
            }
            std::optional<std::string> failure;
            try {
                if (found == nullptr) {
                    failure = "there is no handler for messages of type " + std::to_string(type);
                } else if (const int32_t status = (*found)(type, message.from, text); status != 0) {
                    failure = "the handler returned " + std::to_string(status);
                }
            } catch (...) {
                failure = "the handler threw: " + detail::Describe(std::current_exception());
            }
            rankcall_ps_client_answer(client, message.id, failure ? failure->c_str() : nullptr, nullptr);
        }

        bool InClosure() const noexcept { return waiters.RunsThisThread() || nested.RunsThisThread(); }

        void CountJob(int change) {
            const std::lock_guard<std::mutex> lock(mutex);
            jobs += change;
            job_ended.notify_all();
        }
        void AwaitJobs() {
            std::unique_lock<std::mutex> lock(mutex);
            job_ended.wait(lock, [this] { return jobs == 0; });
        }

        void Close() noexcept {
            // Calls that nobody waits for get this long to end. Those that take longer fail, and are logged.
            constexpr int64_t kDrainLimitMs = 2000;
            rankcall_ps_client_drain(client, kDrainLimitMs, nullptr, nullptr);
            closed = true;
            puller.Stop([this] { rankcall_ps_client_cancel(client, nullptr); });
            rankcall_ps_client_destroy(client, nullptr);
            waiters.Finish();
            nested.Finish();
            handler.Finish();
            failures->LogUnread("a BrpcPsClient", transport);
        }

        rankcall_ps_client *client = nullptr;
        Transport transport;
        size_t server_count = 0;
        const std::shared_ptr<detail::Failures> failures = std::make_shared<detail::Failures>();
        std::atomic<bool> closed{false};
        detail::Puller puller;
        // Calls that are made from a closure finish on the `nested` threads, so that a closure can wait for
        // such a call even when all `waiters` are busy.
        detail::Pool waiters{16}, nested{16}, handler{1};

        std::mutex mutex; // Guards the fields below.
        std::condition_variable job_ended;
        int64_t jobs = 0;                // The calls whose outcome is not on record yet.
        std::exception_ptr refused_push; // The first since the latest flush.
        std::map<int, std::shared_ptr<MsgHandlerFunc>> handlers;
    };

    // One call, from its start until its status is known.
    struct Job {
        explicit Job(std::shared_ptr<State> owner) : state(std::move(owner)) { state->CountJob(1); }
        ~Job() { End(); }

        // Misuse throws here. Any other refusal is the call's outcome.
        template <typename Function, typename... Arguments>
        void Start(Function function, Arguments... arguments) {
            try {
                detail::Call(function, state->client, arguments..., -1, future.out());
            } catch (const Error &error) {
                if (detail::IsMisuse(error)) {
                    throw;
                }
                refusal = error;
            }
        }

        int32_t Finish() {
            try {
                int32_t status = AwaitStatus();
                if (closure != nullptr) {
                    status = closure->Run(status);
                }
                End();
                return status;
            } catch (...) {
                // A flush knows nothing of what a closure throws, so it must not count as reading this.
                state->failures->Record({ticket.number}, std::current_exception());
                if (closure != nullptr) {
                    closure->Fail(std::current_exception());
                }
                End();
                throw;
            }
        }

        int32_t AwaitStatus() {
            try {
                if (refusal) {
                    throw *refusal;
                }
                const rankcall_outcome outcome = detail::Await(future);
                if (deliver) {
                    deliver(outcome);
                }
                return 0;
            } catch (const Error &error) {
                // A call that the destructor has ended finds the client closed, which is not its caller's
                // fault.
                if (detail::IsMisuse(error) && !state->closed) {
                    throw;
                }
                state->failures->SetLast(error);
                state->failures->Record(ticket, std::current_exception());
                return -1;
            }
        }

        // Frees the library's future first, because `deliver` may own memory that the library writes to.
        void End() {
            future.reset();
            closure.reset();
            if (!std::exchange(ended, true)) {
                state->CountJob(-1);
            }
        }

        const std::shared_ptr<State> state;
        detail::Ticket ticket = state->failures->NewTicket();
        Deliver deliver;
        Closure closure;
        detail::FutureHandle future;
        std::optional<Error> refusal;
        bool ended = false;
    };

    // Only the future of std::async waits in its destructor, so a call that fills memory has its own thread.
    template <typename Function, typename... Arguments>
    Status Fetch(Deliver deliver, Function function, Arguments... arguments) {
        const auto job = std::make_shared<Job>(state_.get());
        job->deliver = std::move(deliver);
        job->Start(function, arguments...);
        return {std::async(std::launch::async, [job] { return job->Finish(); }), job->state->failures,
                job->ticket};
    }

    template <typename Function, typename... Arguments>
    Status Push(Closure closure, Function function, Arguments... arguments) {
        const auto job = std::make_shared<Job>(state_.get());
        job->closure = std::move(closure);
        job->Start(function, arguments...);
        // The library's flush does not know of a push that was refused, so ours is told here.
        if (job->refusal) {
            const std::lock_guard<std::mutex> lock(job->state->mutex);
            if (!job->state->refused_push) {
                job->state->refused_push = std::make_exception_ptr(*job->refusal);
            }
        }
        // A push gets its ticket after it has started, and a flush before. So a flush has waited for every
        // push with a lower number.
        job->ticket = job->state->failures->NewTicket(detail::Ticket::kPush);
        return FinishInPool(job);
    }

    template <typename Function, typename... Arguments>
    Status Command(Function function, Arguments... arguments) {
        const auto job = std::make_shared<Job>(state_.get());
        job->Start(function, arguments...);
        return FinishInPool(job);
    }

    static Status FinishInPool(const std::shared_ptr<Job> &job) {
        const auto promise = std::make_shared<std::promise<int32_t>>();
        Status status(promise->get_future(), job->state->failures, job->ticket);
        detail::Pool &pool = job->state->InClosure() ? job->state->nested : job->state->waiters;
        pool.Add([job, promise] {
            try {
                promise->set_value(job->Finish());
            } catch (...) {
                promise->set_exception(std::current_exception());
            }
        });
        return status;
    }

    template <typename Function, typename... Server>
    Status PushRows(Closure closure, Function function, size_t table_id, const uint64_t *keys,
                    const float *const *values, size_t count, Server... server) {
        const size_t width = shape(table_id).push_width;
        RequireRows(values, count);
        std::vector<float> gathered(count * width);
        for (size_t i = 0; i < count; i++) {
            std::copy_n(values[i], width, gathered.data() + i * width);
        }
        const rankcall_ps_rows rows = {keys, count, gathered.data(), gathered.size()};
        return Push(std::move(closure), function, Id(table_id), server..., &rows);
    }

    static void RequireRows(const float *const *rows, size_t count) {
        for (size_t i = 0; i < count; i++) {
            detail::RequirePointer(rows, "the array of rows");
            detail::RequirePointer(rows[i], "a row");
        }
    }

    static std::vector<rankcall_ps_region> Pieces(const Region *regions, size_t count) {
        std::vector<rankcall_ps_region> pieces;
        for (size_t i = 0; i < count; i++) {
            detail::RequirePointer(regions, "the array of regions");
            if (regions[i].size % sizeof(float) != 0) {
                throw Error(RANKCALL_ERR_ARGUMENT, "a region does not hold a whole number of floats");
            }
            pieces.push_back({reinterpret_cast<float *>(regions[i].data), regions[i].size / sizeof(float)});
        }
        return pieces;
    }

    static int32_t Mode(const std::string &mode) {
        if (mode.size() != 1 || mode[0] < '0' || mode[0] > '9') {
            throw Error(RANKCALL_ERR_ARGUMENT, "the mode of a save must be a digit, not \"" + mode + "\"");
        }
        return mode[0] - '0';
    }

    template <typename Number>
    static uint32_t Id(Number table_id) {
        return detail::Narrow<uint32_t>(table_id, "table");
    }

    static Closure Adopt(void *done) noexcept { return Closure(static_cast<DownpourBrpcClosure *>(done)); }

    detail::Owner<State> state_;
};

} // namespace rankcall::paddle

#endif
