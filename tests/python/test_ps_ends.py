"""A client's last answers, and its calls of several steps when the queue is full."""

import concurrent.futures

import pytest

np = pytest.importorskip("numpy")

import rankcall  # noqa: E402
from ps_support import GEO, SMALL_QUEUE, SPARSE, STEP, frozen  # noqa: E402
from support import ANY_PORT, WAIT_LIMIT, in_background  # noqa: E402


def test_handler_that_closes_its_client_still_answers(ps_job):
    client = ps_job.client()
    for _ in range(200):
        receiver = ps_job.client(listen=ANY_PORT, handler=lambda _: receiver.close())  # noqa: B023
        client.connect_clients([receiver.address])
        client.send_to_client(0, 100).result()
        assert receiver.closed


@pytest.mark.parametrize("name", ["save", "load", "recv_and_save_table"])
def test_calls_of_several_steps_wait_for_room(ps_job, name):
    client = ps_job.client(transport=SMALL_QUEUE)
    client.save(SPARSE, ps_job.data_dir / "save").result()
    with frozen(ps_job):
        client.push_sparse(GEO, np.zeros(250, int), np.ones((250, 2)))
        with pytest.raises(rankcall.Timeout, match="lack of room"):
            while True:
                client.push_global_step(STEP, timeout=0.3)
        call = in_background(lambda: getattr(client, name)(SPARSE, ps_job.data_dir / "save").result())
        with pytest.raises(concurrent.futures.TimeoutError):
            call.result(0.1)
    call.result(WAIT_LIMIT)
