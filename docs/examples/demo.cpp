// A controller built on rankcall. It starts eight worker processes, talks to them over loopback TCP in a
// protocol of its own, and runs three actions: one that succeeds, one in which a worker reports an error, and
// one in which a worker is killed. It exits with 1 if a report is not what should have happened.
//
// Every call of the library is in this file. demo_wire.h has the messages, and demo_workers.h the processes.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <future>
#include <iterator>
#include <memory>
#include <numeric>
#include <thread>

#include <rankcall.h>

#include "demo_wire.h"
#include "demo_workers.h"

namespace {

constexpr int32_t kWorld = 8;

// ---- Errors and handles ----

// Every call that can fail takes a rankcall_error last. This passes one, and throws its message.
template <typename Function, typename... Arguments>
void Call(Function function, Arguments... arguments) {
    rankcall_error error;
    if (function(arguments..., &error) != RANKCALL_OK) {
        throw std::runtime_error(error.message);
    }
}

struct Destroy {
    void operator()(rankcall_engine *engine) const { rankcall_engine_destroy(engine, nullptr); }
    void operator()(rankcall_report *report) const { rankcall_report_destroy(report, nullptr); }
};
using Engine = std::unique_ptr<rankcall_engine, Destroy>;
using Report = std::unique_ptr<rankcall_report, Destroy>;

// ---- 1. Describe the protocol ----

// Tells the engine what one of our replies means. Leaving *reply alone rejects the message.
void ParseReply(void *, const rankcall_message *message, rankcall_reply *reply) {
    std::string_view tail(static_cast<const char *>(message->body), message->body_size);
    const auto header = Unpack<ReplyHeader>(tail);
    if (!header) {
        return;
    }
    reply->rank = header->rank;
    reply->sn = static_cast<uint16_t>(header->sn);
    reply->status = header->status;

    // Either attachment is copied into the report.
    if (header->status == 0) {
        reply->data = tail.data();
        reply->data_size = tail.size();
    } else {
        reply->error_text = tail.data();
        reply->error_text_size = tail.size();
    }
}

Engine MakeEngine() {
    // Each op's name and time limit in milliseconds, in the order of enum Op.
    const rankcall_op ops[] = {
        {sizeof(rankcall_op), "save", 30000},
        {sizeof(rankcall_op), "pause", 30000},
    };
    rankcall_protocol protocol;
    RANKCALL_INIT(&protocol);
    protocol.ops = ops;
    protocol.op_count = std::size(ops);
    protocol.message_types = kMessageTypes;
    protocol.parser = ParseReply;

    rankcall_engine_config config;
    RANKCALL_INIT(&config);
    config.protocol = &protocol;
    config.policy = RANKCALL_POLICY_ISOLATE; // One rank's trouble costs the others nothing.

    rankcall_engine *engine = nullptr;
    Call(rankcall_engine_create, &config, &engine);
    return Engine(engine);
}

// ---- 2. Connect a transport ----

// The engine owns no socket. It calls Send, and we tell it what left, what came back and who is gone.
class Transport {
public:
    Transport(rankcall_engine *engine, const Workers &workers) : engine_(engine), workers_(workers) {
        Call(rankcall_engine_initialize, engine_, Send, this, kWorld);
        for (int32_t rank = 0; rank < kWorld; rank++) {
            receivers_.emplace_back(&Transport::Receive, this, rank);
        }
    }

    ~Transport() {
        for (int32_t rank = 0; rank < kWorld; rank++) {
            shutdown(workers_.Link(rank), SHUT_RDWR);
            receivers_[rank].join();
        }
    }

private:
    // Every rank that we take is owed one callback, which says whether its message left.
    static int32_t Send(void *user, const rankcall_offer *offer) {
        const Transport &self = *static_cast<Transport *>(user);
        const std::string_view body(static_cast<const char *>(offer->body), offer->body_size);
        const std::string request = Pack(RequestHeader{offer->op, offer->sn}, body);
        for (size_t i = 0; i < offer->count; i++) {
            if (offer->ranks[i] == RANKCALL_TAKEN) {
                continue;
            }
            const bool sent = WriteMessage(self.workers_.Link(offer->ranks[i]), request);
            rankcall_engine_handle_callback(self.engine_, sent ? RANKCALL_SENT : RANKCALL_LINK_BROKEN,
                                            &offer->contexts[i], sizeof(rankcall_context), nullptr);
        }
        return 0;
    }

    // Any thread may deliver events. The engine rejects late and malformed ones, so nothing is checked here.
    void Receive(int32_t rank) {
        while (const auto message = ReadMessage(workers_.Link(rank))) {
            rankcall_engine_handle_reply(engine_, kReply, message->data(), message->size(), nullptr, nullptr);
        }
        // The link has closed. Saying so spares the action the rest of its time limit.
        rankcall_engine_declare_lost(engine_, rank, nullptr);
    }

    rankcall_engine *engine_;
    const Workers &workers_;
    std::vector<std::thread> receivers_;
};

// ---- 3. Run actions ----

// Sends one message to every rank, and returns when each has answered, is lost or has run out of time.
Report TellEveryone(rankcall_engine *engine, Op op, uint16_t sn, std::string_view body) {
    int32_t ranks[kWorld];
    std::iota(ranks, ranks + kWorld, 0);

    rankcall_group group;
    RANKCALL_INIT(&group);
    group.type = kRequest;
    group.ranks = ranks;
    group.rank_count = kWorld;
    group.body = body.data();
    group.body_size = body.size();

    rankcall_action action;
    RANKCALL_INIT(&action);
    action.op = op;
    action.sn = sn; // Replies quote it, which tells them from replies to earlier actions.
    action.groups = &group;
    action.group_count = 1;

    // An action that fails has a report too. Only a call that is refused has none.
    rankcall_report *report = nullptr;
    rankcall_error error;
    if (rankcall_engine_process(engine, &action, &report, &error) != RANKCALL_OK && report == nullptr) {
        throw std::runtime_error(error.message);
    }
    return Report(report);
}

// ---- 4. Read reports ----

// Text and bytes take two calls: one to learn the size, and one to fill a buffer of that size.
template <typename Function, typename... Arguments>
std::string Fetch(Function function, Arguments... arguments) {
    size_t size = 0;
    function(arguments..., nullptr, 0, &size, nullptr);
    std::string bytes(size, '\0');
    Call(function, arguments..., bytes.data(), size, nullptr);
    return bytes;
}

// The size of text includes its NUL, which c_str() leaves out here.
std::string OneLine(const Report &report) {
    return Fetch(rankcall_report_text, report.get()).c_str();
}

std::string ErrorText(const Report &report, size_t index) {
    return Fetch(rankcall_report_rank_error, report.get(), index).c_str();
}

std::string Data(const Report &report, size_t index) {
    return Fetch(rankcall_report_rank_data, report.get(), index);
}

rankcall_summary Summary(const Report &report) {
    rankcall_summary summary;
    RANKCALL_INIT(&summary);
    Call(rankcall_report_summary, report.get(), &summary);
    return summary;
}

void Print(const Report &report) {
    const rankcall_summary summary = Summary(report);
    for (size_t index = 0; index < summary.rank_count; index++) {
        rankcall_rank_report line;
        RANKCALL_INIT(&line);
        Call(rankcall_report_rank, report.get(), index, &line);
        std::printf("   rank %d  %-6s", line.rank, rankcall_rank_state_name(line.state));
        if (line.reply_ns >= 0) {
            std::printf(" %6.1f ms  %s", line.reply_ns / 1e6,
                        (Data(report, index) + ErrorText(report, index)).c_str());
        }
        std::printf("\n");
    }
    std::printf("   => %s, in %.1f ms\n", OneLine(report).c_str(), summary.elapsed_ns / 1e6);
}

// Any thread may copy the report of the running action, or else of the last one.
Report Peek(rankcall_engine *engine) {
    rankcall_report *report = nullptr;
    Call(rankcall_engine_report, engine, &report);
    return Report(report);
}

// ---- The three scenes ----

void Expect(bool happened, const std::string &what) {
    if (!happened) {
        throw std::runtime_error("expected " + what);
    }
}

void PrintAndExpect(const Report &report, int32_t result, const std::string &line) {
    Print(report);
    Expect(Summary(report).result == result && OneLine(report) == line, line);
}

void EveryWorkerSaves(rankcall_engine *engine, const Workers &workers) {
    std::puts("\n1. Every worker writes its part of a checkpoint.");
    const Report report = TellEveryone(engine, kSave, 1, "step100");
    PrintAndExpect(report, RANKCALL_RESULT_OK, "ok 0-7");

    for (int32_t rank = 0; rank < kWorld; rank++) {
        std::ifstream file(workers.Directory() / Data(report, rank), std::ios::binary);
        const std::string content(std::istreambuf_iterator<char>(file), {});
        Expect(content == ShardContent(rank), "the weights of rank " + std::to_string(rank) + " on disk");
    }
    std::puts("   Each file that a reply names holds that rank's weights.");
}

void OneWorkerFails(rankcall_engine *engine, const Workers &workers) {
    std::puts("\n2. Again, but a directory stands where rank 5 wants its file.");
    std::filesystem::create_directory(workers.Directory() / ShardName("step200", 5));
    const Report report = TellEveryone(engine, kSave, 2, "step200");
    PrintAndExpect(report, RANKCALL_RESULT_FAILED,
                   "ok 0-4,6-7, failed 5 (status " + std::to_string(EISDIR) + ")");
    Expect(ErrorText(report, 5).find("cannot write") == 0, "rank 5 to say why it failed");
}

void OneWorkerIsKilled(rankcall_engine *engine, Workers &workers) {
    std::puts("\n3. Everyone is told to pause. Rank 2 hangs, and is killed while the action waits for it.");
    workers.Freeze(2);
    auto action = std::async(std::launch::async, [engine] { return TellEveryone(engine, kPause, 3, ""); });

    while (action.wait_for(std::chrono::milliseconds(10)) == std::future_status::timeout) {
        const std::string soFar = OneLine(Peek(engine));
        if (soFar == "ok 0-1,3-7, pending 2") {
            std::printf("   So far: %s\n", soFar.c_str());
            workers.Kill(2);
            break;
        }
    }
    const Report report = action.get();
    PrintAndExpect(report, RANKCALL_RESULT_FAILED, "ok 0-1,3-7, lost 2");
    const rankcall_summary summary = Summary(report);
    Expect(summary.elapsed_ns / 1000000 < summary.limit_ms, "the action to end before its limit");
}

void RunController(std::vector<std::string> workerCommand) {
    workerCommand.push_back(std::filesystem::read_symlink("/proc/self/exe"));
    Workers workers(kWorld, workerCommand);
    const Engine engine = MakeEngine();
    const Transport transport(engine.get(), workers);
    std::printf("rankcall %s, with %d worker processes over loopback TCP\n", rankcall_version_string(),
                kWorld);

    EveryWorkerSaves(engine.get(), workers);
    OneWorkerFails(engine.get(), workers);
    OneWorkerIsKilled(engine.get(), workers);
    std::puts("\nAll three reports say what happened.");
}

} // namespace

int main(int argc, char **argv) try {
    const std::string_view mode = argc > 1 ? argv[1] : "";
    if (argc == 1) {
        RunController({});
    } else if (mode == "--launcher") { // Starts the workers through another program, such as an emulator.
        RunController({argv + 2, argv + argc});
    } else if (mode == "--worker" && argc == 5) {
        RunWorker(std::stoi(argv[2]), static_cast<uint16_t>(std::stoi(argv[3])), argv[4]);
    } else {
        std::fputs("usage: demo [--launcher PROGRAM [ARGUMENT...]]\n", stderr);
        return 2;
    }
    return 0;
} catch (const std::exception &failure) {
    std::fprintf(stderr, "demo: %s\n", failure.what());
    return 1;
}
