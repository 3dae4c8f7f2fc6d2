// Calls with an id, and what one controller's workers bring to the next.
#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>

#include "control_fixture.h"

using namespace abi_test;

namespace {

struct SaveCall : NamedCall {
    explicit SaveCall(const char *callId, const char *bytes = "step-12") : NamedCall("save", bytes) {
        id = callId;
    }
};

Outcome Run(const Controller &controller, const rankcall_call &call) {
    auto running = controller.Start(call);
    return Await(running);
}

std::string Recent(const Controller &controller) {
    char json[4096];
    CHECK_OK(rankcall_controller_recent_json(controller, json, sizeof json, nullptr, error));
    return json;
}

void CheckNoRequest(const Worker &worker) {
    auto request = Blank<rankcall_request>();
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_worker_next_request(worker, 0, &request, error));
}

// A socket that is bound but never listens keeps the port from others while no controller has it.
std::string ReserveAddress() {
    const int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    CHECK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    CHECK(bind(fd, reinterpret_cast<sockaddr *>(&address), size) == 0);
    CHECK(getsockname(fd, reinterpret_cast<sockaddr *>(&address), &size) == 0);
    return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

rankcall_controller_config ListeningAt(const std::string &address, int32_t world) {
    auto config = ControllerConfig(world);
    config.listen = address.c_str();
    return config;
}

} // namespace

TEST(an_id_reaches_the_worker_and_the_report) {
    const Controller controller(1);
    const Worker worker(controller, 0);
    for (const char *id : {"save-\xc3\xa9", "", static_cast<const char *>(nullptr)}) {
        const SaveCall call(id);
        auto running = controller.Start(call);
        const rankcall_request request = worker.Next();
        CHECK_EQ(std::string(request.call_id), id ? id : "");
        worker.Reply(request);
        const Report report = Await(running).report;
        CHECK_EQ(report.Id(), id ? id : "");
        CHECK(report.Rank(0).recalled == 0 && report.Rank(0).restarted == 0);
    }
}

TEST(an_id_is_checked) {
    const Controller controller(1);
    const Worker worker(controller, 0);
    const std::string longest(RANKCALL_MAX_NAME, 'x'), tooLong = longest + "x";
    const SaveCall good(longest.c_str()), overlong(tooLong.c_str()), garbled("\xff"),
        reused(longest.c_str(), "step-13");
    auto running = controller.Start(good);
    worker.Reply(worker.Next());
    const Report report = Await(running).report;
    size_t needed = 0;
    CHECK_EQ(rankcall_report_id(report.Handle(), nullptr, 0, &needed, nullptr), RANKCALL_ERR_BUFFER);
    CHECK_EQ(needed, longest.size() + 1);

    CHECK_REFUSED(ARGUMENT, "255", rankcall_controller_begin(controller, &overlong, error));
    CHECK_REFUSED(ARGUMENT, "UTF-8", rankcall_controller_begin(controller, &garbled, error));
    CHECK_REFUSED(ARGUMENT, "another payload", rankcall_controller_begin(controller, &reused, error));
    CheckNoRequest(worker);
}

TEST(a_repeated_id_is_recalled_except_by_a_restarted_worker) {
    const Controller controller(2);
    const Worker survivor(controller, 0);
    std::optional<Worker> victim(std::in_place, controller, 1);
    const SaveCall call("save-12");
    auto running = controller.Start(call);
    survivor.Reply(survivor.Next(), 28, "disk full");
    victim->Reply(victim->Next());
    CHECK_EQ(Await(running).report.Text(), "ok 1, failed 0 (status 28)");

    victim.reset();
    controller.Next(RANKCALL_EVENT_LOST);
    victim.emplace(controller, 1);
    running = controller.Start(call);
    victim->Reply(victim->Next());
    const Report report = Await(running).report;
    CHECK_EQ(report.Text(), "ok 1, failed 0 (status 28); restarted 1");
    CHECK_EQ(report.ErrorText(0), "disk full");
    CHECK(report.Rank(0).recalled == 1 && report.Rank(0).restarted == 0);
    CHECK(report.Rank(1).recalled == 0 && report.Rank(1).restarted == 1);
    CheckNoRequest(survivor);
}

TEST(a_standby_finishes_the_action_of_a_lost_controller) {
    const std::string firstAddress = ReserveAddress(), nextAddress = ReserveAddress();
    const std::string addresses = firstAddress + "," + nextAddress;
    const Controller first(ListeningAt(firstAddress, 3));
    const Worker done(WorkerConfig(addresses.c_str(), 0)), busy(WorkerConfig(addresses.c_str(), 1)),
        unasked(WorkerConfig(addresses.c_str(), 2));
    CHECK_OK(rankcall_controller_wait_for_world(first, kWaitLimitMs, nullptr, 0, nullptr, error));
    CHECK_OK(rankcall_controller_wait_for_command(first, kWaitLimitMs, error));
    const Controller standby(ListeningAt(nextAddress, 3));
    CHECK_REFUSED(TIMEOUT, "timed out", rankcall_controller_wait_for_command(standby, 0, error));
    CHECK_EQ(Recent(standby), "[]");

    const int32_t asked[] = {0, 1};
    SaveCall partial("save-12");
    partial.group.everyone = 0;
    partial.group.ranks = asked;
    partial.group.rank_count = 2;
    CHECK_OK(rankcall_controller_begin(first, &partial, error));
    done.Reply(done.Next(), 0, "early");
    const rankcall_request unfinished = busy.Next();
    CHECK_OK(rankcall_controller_destroy(first, error));

    CHECK_OK(rankcall_controller_wait_for_command(standby, kWaitLimitMs, error));
    CHECK_OK(rankcall_controller_wait_for_world(standby, kWaitLimitMs, nullptr, 0, nullptr, error));
    const std::string recent = R"([{"id":"save-12","name":"save","ok":[0],"failed":[],"running":[1]}])";
    CHECK_EQ(Recent(standby), recent);
    size_t needed = 0;
    CHECK_EQ(rankcall_controller_recent_json(standby, nullptr, 0, &needed, nullptr), RANKCALL_ERR_BUFFER);
    CHECK_EQ(needed, recent.size() + 1);

    const SaveCall whole("save-12");
    auto running = standby.Start(whole);
    unasked.Reply(unasked.Next(), 0, "fresh");
    CHECK(StillBlocked(running));
    busy.Reply(unfinished, 0, "late");
    const Outcome outcome = Await(running);
    const Report &report = outcome.report;
    CHECK_EQ(outcome.code, RANKCALL_OK);
    CHECK_EQ(report.Data(0) + " " + report.Data(1) + " " + report.Data(2), "early late fresh");
    CHECK(report.Rank(0).recalled == 1 && report.Rank(1).recalled == 1 && report.Rank(2).recalled == 0);
    CheckNoRequest(done);
    CheckNoRequest(busy);
}

TEST(a_superseded_controller_says_so_in_every_way) {
    const Controller older(3), newer(3);
    const Worker stayer(older, 0);
    const SaveCall call("save-12");
    auto hanging = older.Start(call);
    stayer.Next();
    auto waiting = InBackground([&] {
        return rankcall_controller_wait_for_world(older, kWaitLimitMs, nullptr, 0, nullptr, nullptr);
    });

    // Epochs are milliseconds, and nothing else orders two controllers that share no worker yet.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const Worker founders[] = {{newer, 0}, {newer, 2}};
    CHECK_OK(rankcall_controller_wait_for_command(newer, kWaitLimitMs, error));
    const std::string addresses = std::string(newer.address) + "," + older.address;
    const Worker witness(WorkerConfig(addresses.c_str(), 1));

    const rankcall_event event = older.Next(RANKCALL_EVENT_SUPERSEDED);
    CHECK_EQ(event.rank, 1);
    CHECK_CONTAINS(event.text, "newer controller");
    const Outcome outcome = Await(hanging);
    CHECK_EQ(outcome.code, RANKCALL_ERR_SUPERSEDED);
    CHECK_EQ(outcome.report.Summary().result, RANKCALL_RESULT_CANCELLED);
    CHECK_EQ(Await(waiting), RANKCALL_ERR_SUPERSEDED);
    CHECK_EQ(Run(older, call).code, RANKCALL_ERR_SUPERSEDED);
    CHECK_REFUSED(SUPERSEDED, "newer controller", rankcall_controller_begin(older, &call, error));
    CHECK_REFUSED(SUPERSEDED, "newer controller", rankcall_controller_wait_for_command(older, 0, error));
}
