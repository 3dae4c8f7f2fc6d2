// Which failures a flush, a drain and a finalize report. The servers have no data directory, so saves fail.
#include "ps_fixture.h"

using namespace ps_test;

namespace {

void AwaitUnread(const Future &future) {
    WaitUntil([&] { return rankcall_future_poll(future.handle, nullptr) == RANKCALL_OK; });
}

} // namespace

TEST(a_poll_says_only_whether_the_work_has_ended) {
    Job job(0);
    Future saved;
    job.client.Start(saved, rankcall_ps_client_save, kDense, "s", 0);
    CHECK_EQ(rankcall_future_poll(saved.handle, nullptr), RANKCALL_ERR_PENDING);
    job.Start(0);
    job.Start(1);
    AwaitUnread(saved);
    CHECK_REFUSED(REFUSED, "data directory", saved.Wait(error, 0));
    CHECK_OK(rankcall_future_free(saved.handle, error));
    CHECK_EQ(rankcall_future_poll(saved.handle, nullptr), RANKCALL_ERR_HANDLE);
    CHECK_EQ(rankcall_future_poll(nullptr, nullptr), RANKCALL_ERR_HANDLE);
}

TEST(each_flush_has_a_failed_push_until_one_has_been_waited_for) {
    Job job(0);
    Future pushed, first, second, third;
    CHECK_OK(rankcall_ps_client_push_global_step(job.client, kStep, 1, 1, &pushed.handle, error));
    job.client.Start(first, rankcall_ps_client_flush);
    AwaitUnread(first);
    job.client.Start(second, rankcall_ps_client_flush);
    job.client.Start(third, rankcall_ps_client_flush);
    for (Future *flush : {&third, &first, &second}) {
        CHECK_REFUSED(TIMEOUT, "server 0", flush->Wait(error));
    }
    CHECK_OK(job.client.Do(error, rankcall_ps_client_flush));
}

TEST(finalize_reports_a_failed_save_unless_it_was_waited_for) {
    Job job;
    const Client polled(job.table), freed(job.table), waited(job.table);
    Future first, second, third;
    polled.Start(first, rankcall_ps_client_save, kDense, "s", 0);
    AwaitUnread(first);
    CHECK_FAILS(REFUSED, "data directory", polled.Do(error, rankcall_ps_client_finalize));

    freed.Start(second, rankcall_ps_client_save, kDense, "s", 0);
    CHECK_OK(rankcall_future_free(second.handle, error));
    CHECK_FAILS(REFUSED, "data directory", freed.Do(error, rankcall_ps_client_finalize));

    waited.Start(third, rankcall_ps_client_save, kDense, "s", 0);
    CHECK_REFUSED(REFUSED, "data directory", third.Wait(error));
    CHECK_FAILS(REFUSED, "data directory", waited.Do(error, rankcall_ps_client_save, kDense, "s", 0));
    CHECK_OK(waited.Do(error, rankcall_ps_client_finalize));
}

TEST(finalize_finishes_a_save_whose_future_was_freed) {
    const Directory directory;
    Job job(0);
    job.directory = directory.path.c_str();
    Future saved, finalized;
    job.client.Start(saved, rankcall_ps_client_save, kDense, "s", 0);
    CHECK_OK(rankcall_future_free(saved.handle, error));
    job.client.Start(finalized, rankcall_ps_client_finalize);
    CHECK(finalized.Pending());
    job.Start(0);
    job.Start(1);
    CHECK_OK(finalized.Wait(error));
    CHECK_OK(Client(job.table).Do(error, rankcall_ps_client_load, kDense, "s"));
}

TEST(a_drain_reports_as_finalize_does_and_leaves_the_client_open) {
    Job job;
    Future saved;
    job.client.Start(saved, rankcall_ps_client_save, kDense, "s", 0);
    CHECK_FAILS(REFUSED, "data directory", job.client.Do(error, rankcall_ps_client_drain));
    CHECK_EQ(job.client.PullDense(), Floats(5, 0));
}
