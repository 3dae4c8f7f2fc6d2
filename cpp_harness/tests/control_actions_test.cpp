// Actions and events between a controller and workers.
#include <fstream>

#include "control_fixture.h"

using namespace abi_test;

TEST(a_named_action_carries_bytes_both_ways) {
    const Controller controller(4);
    const Worker saver(controller, 0, "save"), failer(controller, 1, "save"), other(controller, 2, "load");
    const NamedCall call("save", std::string("step\0-12", 8));
    auto running = controller.Start(call);

    const rankcall_request request = saver.Next();
    CHECK_EQ(std::string(request.name), "save");
    CHECK_EQ(std::string(static_cast<const char *>(request.payload), request.payload_size), call.payload);
    CHECK(request.mindio == nullptr);
    saver.Reply(request, 0, std::string("\xff\0", 2));
    failer.Reply(failer.Next(), 28, "disk full");

    const Outcome outcome = Await(running);
    CHECK_EQ(outcome.code, RANKCALL_ERR_FAILED);
    CHECK_EQ(outcome.report.Text(), "ok 0, failed 2 (status 1), failed 1 (status 28), lost 3");
    CHECK_EQ(outcome.report.Data(0), std::string("\xff\0", 2));
    CHECK_EQ(outcome.report.ErrorText(1), "disk full");
    CHECK_CONTAINS(outcome.report.ErrorText(2), "no handler");
    CHECK_REFUSED(ARGUMENT, "not awaiting", rankcall_worker_reply(saver, request.id, 0, nullptr, 0, error));
}

// Begins an action, and cancels it after `meanwhile`. Returns once the worker has been told.
template <typename Meanwhile>
static void Cancel(const Controller &controller, Meanwhile meanwhile) {
    const NamedCall call("save", "stale"), unhandled("unhandled");
    CHECK_OK(rankcall_controller_begin(controller, &call, error));
    meanwhile();
    CHECK_OK(rankcall_controller_cancel(controller, error));
    CHECK_EQ(rankcall_controller_finish(controller, -1, nullptr, nullptr), RANKCALL_ERR_CANCELLED);
    CHECK_EQ(rankcall_controller_call(controller, &unhandled, nullptr, nullptr), RANKCALL_ERR_FAILED);
}

TEST(a_cancelled_action_is_not_handed_over_and_a_taken_one_shows_it) {
    const Controller controller(1);
    const Worker worker(controller, 0, "save");
    int fd;
    CHECK_OK(rankcall_worker_fd(worker, &fd, error));
    Cancel(controller, [&] { CHECK(Readable(fd, kWaitLimitMs)); });
    auto request = Blank<rankcall_request>();
    CHECK_EQ(rankcall_worker_next_request(worker, 0, &request, nullptr), RANKCALL_ERR_TIMEOUT);
    CHECK(!Readable(fd, 0));

    Cancel(controller, [&] {
        request = worker.Next();
        CHECK_OK(rankcall_worker_check_request(worker, request.id, error));
    });
    CHECK_REFUSED(CANCELLED, "no longer waits", rankcall_worker_check_request(worker, request.id, error));
    CHECK_OK(rankcall_worker_begin_request(worker, request.id, error)); // Taking it began it.
    worker.Reply(request);
}

TEST(a_deferred_request_does_not_begin_once_its_action_has_ended) {
    const Controller controller(1);
    auto config = WorkerConfig(controller.address, 0);
    config.defer_begin = 1;
    const Worker worker(config, "save");
    CHECK_OK(rankcall_worker_wait_joined(worker, kWaitLimitMs, error));
    rankcall_request request;
    Cancel(controller, [&] { request = worker.Next(); });
    CHECK_REFUSED(CANCELLED, "no longer waits", rankcall_worker_begin_request(worker, request.id, error));
    worker.Reply(request);
    CHECK_REFUSED(ARGUMENT, "not awaiting", rankcall_worker_begin_request(worker, request.id, error));
}

TEST(a_mindio_request_arrives_field_for_field) {
    const Controller controller(2);
    const Worker worker(controller, 1, "mindio.upgrade_repair");
    const Ranks ranks = {1, 0};
    auto unit = Blank<rankcall_mindio_unit>();
    unit.source = 1;
    unit.replica_index = -1;
    unit.group_index = 2;
    unit.kind = 3;
    auto repair = Blank<rankcall_mindio_request>();
    repair.op = RANKCALL_OP_UPGRADE_REPAIR;
    repair.step = 5;
    repair.repair_id = 7;
    repair.repair_type = 3;
    repair.ranks = ranks.data();
    repair.rank_count = 2;
    repair.units = &unit;
    repair.unit_count = 1;
    repair.text = "dp=2";
    NamedCall call(nullptr);
    call.group.mindio = &repair;
    call.group.ranks = ranks.data();
    call.group.rank_count = 1;
    call.group.everyone = 0;
    auto running = controller.Start(call);

    const rankcall_request request = worker.Next();
    const rankcall_mindio_request &got = *request.mindio;
    CHECK_EQ(std::string(request.name), "mindio.upgrade_repair");
    CHECK(got.op == repair.op && got.step == 5 && got.repair_id == 7 && got.repair_type == 3);
    CHECK_EQ(Ranks(got.ranks, got.ranks + got.rank_count), ranks);
    CHECK(got.unit_count == 1 && memcmp(got.units, &unit, sizeof unit) == 0);
    CHECK_EQ(std::string(got.text), "dp=2");
    worker.Reply(request);
    CHECK_EQ(Await(running).report.Text(), "ok 1");
}

TEST(each_group_gets_its_own_mindio_body) {
    const Controller controller(2);
    const Worker workers[] = {{controller, 0}, {controller, 1}};
    const int32_t ranks[] = {0, 1};
    rankcall_mindio_group saved[2];
    rankcall_mindio_request saves[2];
    rankcall_call_group groups[2];
    for (int rank : ranks) {
        saved[rank] = {sizeof saved[rank], &ranks[rank], 1, 4 + rank, 0};
        saves[rank] = Blank<rankcall_mindio_request>();
        saves[rank].op = RANKCALL_OP_SAVECKPT;
        saves[rank].step = 9;
        saves[rank].store_ok = rank;
        saves[rank].groups = &saved[rank];
        saves[rank].group_count = 1;
        groups[rank] = {sizeof groups[rank], &ranks[rank], 1, nullptr, 0, &saves[rank], 0, 0};
    }
    NamedCall call(nullptr);
    call.groups = groups;
    call.group_count = 2;
    auto running = controller.Start(call);
    for (int rank : ranks) {
        const rankcall_request request = workers[rank].Next();
        const rankcall_mindio_group &group = request.mindio->groups[0];
        CHECK(request.mindio->store_ok == rank && group.index == 4 + rank && group.ranks[0] == rank);
        workers[rank].Reply(request);
    }
    CHECK_EQ(Await(running).code, RANKCALL_OK);
}

TEST(the_wait_for_the_world_names_those_missing) {
    const Controller controller(4);
    const Worker worker(controller, 1);
    Ranks missing = {-1, -1};
    size_t count = 0;
    CHECK_REFUSED(TIMEOUT, "0,2-3",
                  rankcall_controller_wait_for_world(controller, 0, missing.data(), 2, &count, error));
    CHECK_EQ(missing, Ranks{0, 2});
    CHECK_EQ(count, 3u);

    const Worker rest[] = {{controller, 0}, {controller, 2}, {controller, 3}};
    CHECK_OK(rankcall_controller_wait_for_world(controller, 0, nullptr, 0, &count, error));
    CHECK_EQ(count, 0u);
}

TEST(events_tell_of_faults_stalls_and_losses) {
    auto config = ControllerConfig(2);
    config.progress_limit_ms = 200;
    const Controller controller(config);
    const Worker ahead(controller, 0);
    CHECK_OK(rankcall_worker_set_progress(ahead, 8, "forward", error));
    {
        const Worker behind(controller, 1);
        CHECK_OK(rankcall_worker_raise_fault(behind, "NaN loss", error));
        const rankcall_event fault = controller.Next(RANKCALL_EVENT_FAULT);
        CHECK(fault.rank == 1 && std::string(fault.text) == "NaN loss");

        CHECK_OK(rankcall_worker_set_progress(behind, 7, "backward", error));
        Ranks ranks = {-1, -1};
        rankcall_event stall;
        do {
            stall = controller.Next(RANKCALL_EVENT_STALLED, &ranks);
        } while (stall.step != 7);
        CHECK(stall.count == 1 && ranks[0] == 1 && std::string(stall.text) == "backward");
    }
    CHECK_EQ(controller.Next(RANKCALL_EVENT_LOST).rank, 1);

    char json[4096];
    CHECK_OK(rankcall_controller_status_json(controller, json, sizeof json, nullptr, error));
    CHECK_CONTAINS(json, R"("rank":1,"state":"lost")");
    CHECK_CONTAINS(json, R"("step":8,"phase":"forward")");
}

TEST(a_worker_of_another_job_is_refused_for_good) {
    auto config = ControllerConfig(1);
    config.job = "today";
    const Controller controller(config);
    auto leftover = WorkerConfig(controller.address, 0);
    leftover.job = "yesterday";
    const Worker worker(leftover);
    auto request = Blank<rankcall_request>();
    CHECK_REFUSED(REFUSED, "yesterday", rankcall_worker_next_request(worker, kWaitLimitMs, &request, error));
    CHECK_REFUSED(REFUSED, "yesterday", rankcall_worker_wait_joined(worker, kWaitLimitMs, error));
}

TEST(tls_is_set_by_files_or_by_tls_info) {
    const std::string directory = RANKCALL_TEST_CERTIFICATES;
    const std::string ca = directory + "/ca.pem", cert = directory + "/good.pem",
                      key = directory + "/good-pkcs8.key";
    const char *const authorities[] = {ca.c_str()};
    auto files = Blank<rankcall_tls>();
    files.cert_file = cert.c_str();
    files.key_file = key.c_str();
    files.key_password = "secret";
    files.ca_files = authorities;
    files.ca_file_count = 1;
    auto config = ControllerConfig(1);
    config.tls = &files;
    const Controller controller(config);

    std::ostringstream text;
    text << "tlsCert: " << cert << "; tlsCaPath: " << directory
         << "; tlsCaFile: ca.pem; tlsPkPwd: secret; tlsPk: " << std::ifstream(key).rdbuf();
    const std::string info = text.str();
    auto fromInfo = Blank<rankcall_tls>();
    fromInfo.tls_info = info.c_str();
    auto workerConfig = WorkerConfig(controller.address, 0);
    workerConfig.tls = &fromInfo;
    const Worker worker(workerConfig);
    CHECK_OK(rankcall_worker_wait_joined(worker, kWaitLimitMs, error));

    rankcall_controller *refused;
    files.key_password = "wrong";
    CHECK_REFUSED(ARGUMENT, "password", rankcall_controller_create(&config, &refused, error));
    files.tls_info = info.c_str();
    CHECK_REFUSED(ARGUMENT, "both", rankcall_controller_create(&config, &refused, error));
}
