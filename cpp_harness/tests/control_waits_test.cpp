// How the waits of a controller and a worker end, their descriptors and logs, and what a fork does to them.
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <mutex>
#include <utility>

#include "control_fixture.h"

using namespace abi_test;

namespace {

// A cancel affects only waits in progress, so it is repeated until the wait has begun.
rankcall_code CancelUntilOver(std::future<rankcall_code> wait, const std::function<void()> &cancel) {
    WaitUntil([&] {
        cancel();
        return wait.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
    });
    return wait.get();
}

long CountFiles(const char *kind) {
    long count = 0;
    std::error_code gone;
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        count += std::filesystem::read_symlink(entry, gone).string().rfind(kind, 0) == 0;
    }
    return count;
}

} // namespace

TEST(every_wait_can_be_cancelled) {
    const Controller controller(2);
    const Worker worker(controller, 0), outsider(WorkerConfig(controller.address, 0)); // The rank is taken.
    controller.Next(RANKCALL_EVENT_JOINED);
    auto event = Blank<rankcall_event>();
    auto request = Blank<rankcall_request>();
    const std::function<rankcall_code()> waits[] = {
        [&] { return rankcall_controller_wait_for_world(controller, -1, nullptr, 0, nullptr, nullptr); },
        [&] { return rankcall_controller_wait_for_command(controller, -1, nullptr); },
        [&] { return rankcall_controller_next_event(controller, -1, &event, nullptr, 0, nullptr); },
        [&] { return rankcall_worker_next_request(worker, INT64_MAX, &request, nullptr); },
        [&] { return rankcall_worker_wait_joined(outsider, -1, nullptr); },
    };
    for (const auto &wait : waits) {
        const rankcall_code code = CancelUntilOver(InBackground(wait), [&] {
            CHECK_OK(rankcall_controller_cancel(controller, error));
            CHECK_OK(rankcall_worker_cancel(worker, error));
            CHECK_OK(rankcall_worker_cancel(outsider, error));
        });
        CHECK_EQ(code, RANKCALL_ERR_CANCELLED);
    }
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_worker_next_request(worker, 5, &request, error));
    CHECK_REFUSED(TIMEOUT, "not joined", rankcall_worker_wait_joined(outsider, 5, error));
}

TEST(a_running_call_can_be_watched_cancelled_and_destroyed) {
    const Controller controller(1);
    const Worker worker(controller, 0);
    const NamedCall call("hang");
    rankcall_report *live;
    CHECK_REFUSED(STATE, "no action", rankcall_controller_report(controller, &live, error));
    for (const auto end : {rankcall_controller_cancel, rankcall_controller_destroy}) {
        auto running = controller.Start(call);
        const rankcall_request request = worker.Next();
        CHECK_OK(rankcall_controller_report(controller, &live, error));
        CHECK_EQ(Report(live).Summary().result, RANKCALL_RESULT_RUNNING);
        CHECK_REFUSED(BUSY, "running", rankcall_controller_call(controller, &call, nullptr, error));
        CHECK_OK(end(controller, error));
        const Outcome outcome = Await(running);
        CHECK_EQ(outcome.code, RANKCALL_ERR_CANCELLED);
        CHECK_EQ(outcome.report.Text(), "pending 0");
        worker.Reply(request); // The next action of this name waits for it.
    }
    CHECK_REFUSED(HANDLE, "controller", rankcall_controller_cancel(controller, error));
}

TEST(closing_or_destroying_a_controller_cancels_no_running_handler) {
    for (const auto end : {rankcall_controller_close, rankcall_controller_destroy}) {
        const Controller controller(1);
        const Worker worker(controller, 0);
        const NamedCall call("hang");
        auto running = controller.Start(call);
        const rankcall_request request = worker.Next();
        CHECK_OK(end(controller, error));
        CHECK_EQ(Await(running).code, RANKCALL_ERR_CANCELLED);
        // This gives the worker time to read a withdrawal, had one been sent.
        rankcall_request none = {};
        none.struct_size = sizeof none;
        CHECK_REFUSED(TIMEOUT, "timed out", rankcall_worker_next_request(worker, 50, &none, error));
        CHECK_OK(rankcall_worker_check_request(worker, request.id, error));
    }
}

TEST(a_call_in_two_halves_outlasts_its_waits) {
    const Controller controller(1);
    const Worker worker(controller, 0);
    const NamedCall call("slow");
    rankcall_report *report;
    CHECK_REFUSED(STATE, "begun", rankcall_controller_finish(controller, 0, &report, error));
    CHECK_OK(rankcall_controller_begin(controller, &call, error));
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_controller_finish(controller, 1, &report, error));
    CHECK_REFUSED(BUSY, "running", rankcall_controller_begin(controller, &call, error));
    worker.Reply(worker.Next());
    CHECK_OK(rankcall_controller_finish(controller, kWaitLimitMs, &report, error));
    CHECK_EQ(Report(report).Text(), "ok 0");

    CHECK_OK(rankcall_controller_begin(controller, &call, error));
    CHECK_OK(rankcall_controller_cancel(controller, error));
    // Not CHECK_REFUSED, which calls twice: an action is finished only once.
    CHECK_EQ(rankcall_controller_finish(controller, 0, &report, nullptr), RANKCALL_ERR_CANCELLED);
    CHECK_EQ(Report(report).Text(), "pending 0");
}

TEST(log_lines_can_be_kept_from_other_waits) {
    static std::string lines;
    auto config = ControllerConfig(1);
    config.log_level = RANKCALL_LOG_WARN;
    config.log_sink = [](void *, int32_t, const char *line) { lines += line; };
    const Controller controller(config);
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_controller_wait_log(controller, 0, error));
    const Worker worker(controller, 0);
    CHECK_OK(rankcall_worker_raise_fault(worker, "smoke", error));
    controller.Next(RANKCALL_EVENT_FAULT);
    int events;
    CHECK_OK(rankcall_controller_fd(controller, &events, error));
    CHECK(lines.empty() && !Readable(events, 0));
    CHECK_OK(rankcall_controller_wait_log(controller, kWaitLimitMs, error));
    CHECK_CONTAINS(lines, "smoke");
}

TEST(descriptors_are_readable_while_there_is_something_to_take) {
    const Controller controller(2);
    int events, requests;
    CHECK_OK(rankcall_controller_fd(controller, &events, error));
    CHECK(!Readable(events, 0));
    const Worker worker(controller, 0), second(controller, 1, "other");
    auto event = Blank<rankcall_event>();
    for (int32_t rank : {0, 1}) {
        CHECK(Readable(events, kWaitLimitMs));
        CHECK_OK(rankcall_controller_next_event(controller, 0, &event, nullptr, 0, error));
        CHECK(event.kind == RANKCALL_EVENT_JOINED && event.rank == rank);
    }
    CHECK(!Readable(events, 0));

    CHECK_OK(rankcall_worker_fd(worker, &requests, error));
    CHECK(!Readable(requests, 0));
    const NamedCall call("save");
    auto running = controller.Start(call);
    CHECK(Readable(requests, kWaitLimitMs));
    auto request = Blank<rankcall_request>();
    CHECK_OK(rankcall_worker_next_request(worker, 0, &request, error));
    CHECK(!Readable(requests, 0));
    worker.Reply(request);
    Await(running);
}

TEST(a_descriptor_is_quiet_once_the_last_event_is_taken) {
    const Controller controller(1);
    const Worker worker(controller, 0);
    int events;
    CHECK_OK(rankcall_controller_fd(controller, &events, error));
    auto event = Blank<rankcall_event>();
    for (int i = 0; i < 2000; i++) {
        while (rankcall_controller_next_event(controller, 0, &event, nullptr, 0, nullptr) != RANKCALL_OK) {
        }
        std::this_thread::yield();
        CHECK(!Readable(events, 0));
        CHECK_OK(rankcall_worker_raise_fault(worker, "again", error));
    }
}

TEST(a_sink_that_throws_ends_the_call) {
    static bool throwing = true;
    auto config = ControllerConfig(2);
    config.log_level = RANKCALL_LOG_WARN;
    config.log_sink = [](void *, int32_t, const char *) {
        if (std::exchange(throwing, false)) {
            throw std::runtime_error("from the sink");
        }
    };
    const Controller controller(config);
    const Worker worker(controller, 0);
    const NamedCall call("hang");
    auto running = controller.Start(call);
    worker.Next();
    CHECK_OK(rankcall_worker_raise_fault(worker, "logged", error));
    try {
        Await(running);
    } catch (const std::runtime_error &) {
        rankcall_report *last;
        CHECK_OK(rankcall_controller_report(controller, &last, error));
        CHECK_EQ(Report(last).Summary().result, RANKCALL_RESULT_CANCELLED);
        return;
    }
    CHECK(false);
}

TEST(log_lines_reach_the_sink_on_the_callers_thread) {
    static std::string lines;
    static const std::thread::id caller = std::this_thread::get_id();
    auto config = ControllerConfig(1);
    config.log_level = RANKCALL_LOG_WARN;
    config.log_sink = [](void *, int32_t, const char *line) {
        CHECK(std::this_thread::get_id() == caller);
        lines += line;
    };
    const Controller controller(config);
    const Worker worker(controller, 0);
    CHECK_OK(rankcall_worker_raise_fault(worker, "two\nlines", error));
    controller.Next(RANKCALL_EVENT_FAULT);
    CHECK_OK(rankcall_controller_destroy(controller, error));
    CHECK_CONTAINS(lines, R"("fault": "two\nlines")");
}

TEST(a_forked_child_holds_none_of_the_sockets) {
    int own[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, own) == 0);
    const long before = CountFiles("socket:");
    auto config = ControllerConfig(1);
    config.status_listen = "127.0.0.1:0";
    const Controller controller(config);
    const Worker worker(controller, 0);
    CHECK_EQ(CountFiles("socket:"), before + 4);

    const pid_t child = fork();
    if (child == 0) {
        const bool refused = rankcall_worker_start(worker, nullptr) == RANKCALL_ERR_FORKED;
        _exit(refused && CountFiles("socket:") == before ? 0 : 1);
    }
    int status = -1;
    WaitUntil([&] { return waitpid(child, &status, WNOHANG) == child; });
    CHECK_EQ(status, 0);

    const NamedCall call("still there");
    auto running = controller.Start(call);
    worker.Reply(worker.Next());
    CHECK_EQ(Await(running).code, RANKCALL_OK);
}

TEST(destroyed_controllers_and_workers_leave_no_descriptor) {
    const auto job = [] {
        const Controller controller(1);
        const Worker worker(controller, 0);
        int fd;
        CHECK_OK(rankcall_controller_fd(controller, &fd, error));
        CHECK_OK(rankcall_worker_fd(worker, &fd, error));
        NamedCall call("never answered", "payload");
        call.timeout_ms = 1;
        auto running = controller.Start(call);
        worker.Next();
        CHECK_EQ(Await(running).report.Text(), "silent 0");
    };
    job();
    const long before = CountFiles("");
    for (int i = 0; i < 10; i++) {
        job();
    }
    CHECK_EQ(CountFiles(""), before);
}

TEST(a_reply_outlives_its_worker) {
    for (int i = 0; i < 20; i++) {
        const Controller controller(1);
        const NamedCall call("quit");
        std::future<Outcome> running;
        {
            const Worker worker(controller, 0);
            running = controller.Start(call);
            worker.Reply(worker.Next(), 0, "bye");
        }
        CHECK_EQ(Await(running).report.Data(0), "bye");
    }
}
