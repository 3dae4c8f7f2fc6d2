// Bad input to a controller and a worker.
#include "control_fixture.h"

using namespace abi_test;

TEST(a_bad_controller_config_is_refused_by_name) {
    const Controller first(1);
    rankcall_controller *made;
    const auto create = [&](const std::function<void(rankcall_controller_config &)> &change,
                            rankcall_error *error) {
        auto config = ControllerConfig(1);
        change(config);
        return rankcall_controller_create(&config, &made, error);
    };
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_controller_create(nullptr, &made, error));
    CHECK_REFUSED(ARGUMENT, "struct_size", create([](auto &c) { c.struct_size = 8; }, error));
    CHECK_REFUSED(ARGUMENT, "not an address", create([](auto &c) { c.listen = nullptr; }, error));
    CHECK_REFUSED(ARGUMENT, "insecure", create([](auto &c) { c.listen = "0.0.0.0:0"; }, error));
    CHECK_REFUSED(ARGUMENT, "1048576", create([](auto &c) { c.world_size = RANKCALL_MAX_WORLD + 1; }, error));
    CHECK_REFUSED(ARGUMENT, "heartbeat", create([](auto &c) { c.heartbeat_timeout_ms = 99; }, error));
    CHECK_REFUSED(ARGUMENT, "grace", create([](auto &c) { c.grace_ms = INT64_MAX; }, error));
    CHECK_REFUSED(ARGUMENT, "overdue", create([](auto &c) { c.overdue_after_ms = -1; }, error));
    CHECK_REFUSED(ARGUMENT, "log_level", create([](auto &c) { c.log_level = 3; }, error));
    CHECK_REFUSED(NETWORK, "in use", create([&](auto &c) { c.listen = first.address; }, error));
    CHECK_REFUSED(NETWORK, "in use", create([&](auto &c) { c.status_listen = first.address; }, error));
    CHECK(made == nullptr);
}

TEST(a_bad_call_is_refused_by_name) {
    const Controller controller(2);
    const auto call = [&](const std::function<void(NamedCall &)> &change, rankcall_error *error) {
        NamedCall bad("save");
        change(bad);
        rankcall_report *report;
        const rankcall_code code = rankcall_controller_call(controller, &bad, &report, error);
        CHECK(report == nullptr);
        return code;
    };
    const int32_t outside = 2;
    auto pause = Blank<rankcall_mindio_request>();
    pause.op = RANKCALL_OP_PAUSE;
    const auto pausing = [&](NamedCall &c) {
        c.name = nullptr;
        c.group.mindio = &pause;
    };
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_controller_call(controller, nullptr, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "needs a name", call([](auto &c) { c.name = nullptr; }, error));
    CHECK_REFUSED(ARGUMENT, "NULL", call([](auto &c) { c.groups = nullptr; }, error));
    CHECK_REFUSED(ARGUMENT, "struct_size", call([](auto &c) { c.group.struct_size = 0; }, error));
    CHECK_REFUSED(ARGUMENT, "either ranks or", call([](auto &c) { c.group.everyone = 0; }, error));
    CHECK_REFUSED(ARGUMENT, "either ranks or", call([](auto &c) { c.group.rank_count = 1; }, error));
    CHECK_REFUSED(ARGUMENT, "ranks is NULL",
                  call([](auto &c) { c.group.everyone = 0, c.group.rank_count = 1; }, error));
    CHECK_REFUSED(
        ARGUMENT, "rank 2",
        call([&](auto &c) { c.group.everyone = 0, c.group.ranks = &outside, c.group.rank_count = 1; },
             error));
    CHECK_REFUSED(ARGUMENT, "10477568", call([](auto &c) { c.group.payload_size = SIZE_MAX; }, error));
    CHECK_REFUSED(ARGUMENT, "step", call(pausing, error));
    pause.unit_count = 1;
    CHECK_REFUSED(ARGUMENT, "rankcall_mindio_unit", call(pausing, error));

    size_t needed = 0;
    CHECK_REFUSED(BUFFER, "short", rankcall_controller_address(controller, nullptr, 0, &needed, error));
    CHECK_EQ(needed, strlen(controller.address) + 1);
    CHECK_REFUSED(ARGUMENT, "NULL",
                  rankcall_controller_next_event(controller, 0, nullptr, nullptr, 0, error));
    CHECK_REFUSED(ARGUMENT, "NULL",
                  rankcall_controller_wait_for_world(controller, 0, nullptr, 1, nullptr, error));
}

TEST(bad_input_to_a_worker_is_refused_by_name) {
    const Controller controller(1);
    rankcall_worker *made;
    const auto negative = WorkerConfig(controller.address, -1), portless = WorkerConfig("localhost", 0);
    CHECK_REFUSED(ARGUMENT, "rank", rankcall_worker_create(&negative, &made, error));
    CHECK_REFUSED(ARGUMENT, "not an address", rankcall_worker_create(&portless, &made, error));

    const Worker worker(controller, 0);
    CHECK_REFUSED(STATE, "already", rankcall_worker_start(worker, error));
    CHECK_REFUSED(ARGUMENT, "saveckpt", rankcall_worker_handle(worker, "mindio.save", error));
    CHECK_REFUSED(ARGUMENT, "negative", rankcall_worker_set_progress(worker, -1, nullptr, error));
    CHECK_REFUSED(ARGUMENT, "limit", rankcall_worker_set_progress_with_limit(worker, 1, "x", 0, error));
    CHECK_REFUSED(ARGUMENT, "30 days",
                  rankcall_worker_set_progress_with_limit(worker, 1, "x", INT64_MAX, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_worker_handle_with_signal(worker, nullptr, 1, -1, error));
    CHECK_REFUSED(ARGUMENT, "signal", rankcall_worker_handle_with_signal(worker, "x", 65, -1, error));
    CHECK_REFUSED(ARGUMENT, "descriptor", rankcall_worker_handle_with_signal(worker, "x", 1, -2, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_worker_raise_fault(worker, nullptr, error));
    CHECK_REFUSED(
        HANDLE, "worker",
        rankcall_worker_start(
            reinterpret_cast<rankcall_worker *>(static_cast<rankcall_controller *>(controller)), error));

    // A reply that is refused leaves the request open.
    const NamedCall call("save");
    auto running = controller.Start(call);
    const rankcall_request request = worker.Next();
    CHECK_REFUSED(ARGUMENT, "negative", rankcall_worker_reply(worker, request.id, -1, nullptr, 0, error));
    CHECK_REFUSED(ARGUMENT, "NULL", rankcall_worker_reply(worker, request.id, 0, nullptr, 1, error));
    CHECK_REFUSED(ARGUMENT, "limit",
                  rankcall_worker_reply(worker, request.id, 0, "", RANKCALL_MAX_PAYLOAD + 1, error));
    worker.Reply(request, 0, std::string(RANKCALL_MAX_PAYLOAD, 'x'));
    CHECK_EQ(Await(running).report.Data(0).size(), size_t{RANKCALL_MAX_PAYLOAD});
}
