"""rankcall.ps with Paddle's parameter server and its client as the other end."""

import contextlib
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ps_tables import AGEING, DENSE_UPDATES, EXCHANGES, ID, SHARDS, SIZE, SPARSE_UPDATES, WIDTH, config

import rankcall
from rankcall import ps
from support import ANY_PORT, WAIT_LIMIT, Python, until

PEERS = Path(__file__).with_name("peers")
PATIENT = rankcall.Transport(connect_timeout=WAIT_LIMIT)
KEYS = np.array([*range(60), 2**40 + 1, 2**63 + 4, 2**64 - 2, 2**64 - 1], np.uint64)
CLOSE = {"rtol": 1e-4, "atol": 2e-6}  # Paddle saves six digits.
SHORT_WAIT = 0.2  # For what must not happen. A slow machine can only make a test miss it.


class Job:
    """Servers that save in one directory, and our clients of two trainers."""

    def __init__(self, stack, directory, addresses, servers):
        self.directory, self.addresses, self.servers = directory, addresses, servers
        self.client, self.other = (ps.Client(config(), addresses, id=id, transport=PATIENT) for id in (0, 1))
        stack.callback(self.client.close)
        stack.callback(self.other.close)

    def pull(self, table):
        is_dense = self.client.shape(table).size > 0
        return (self.client.pull_dense(table) if is_dense else self.client.pull_sparse(table, KEYS)).result()

    def train(self, table, seed=0, steps=6):
        """Some keys are frequent, some rare and some never come."""
        random = np.random.default_rng(seed)
        for _ in range(steps):
            if self.client.shape(table).size > 0:
                self.client.push_dense(table, random.normal(size=SIZE).astype(np.float32)).result()
                continue
            keys = KEYS[-random.geometric(0.07, 40) % len(KEYS)]
            rows = random.normal(size=(len(keys), 4 + WIDTH)).astype(np.float32)
            rows[:, :3] = random.integers([0, 1, 0], [5, 4, 2], (len(keys), 3))
            rows[:, 1] += 0.37  # So that no score is within rounding of a threshold.
            self.client.push_sparse(table, keys, rows).result()

    def saved(self, table, path, mode=0):
        """Saves a sparse table, and gives the rows in each file."""
        self.client.save(table, path, mode).result()
        files = {}
        for file in (self.directory / path / f"{table:03}").glob("part-*"):
            text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            files[file.name] = {
                int(key): np.float32(row) for key, *row in map(str.split, text.decode().splitlines())
            }
        return files


def start_real(stack, directory, addresses):
    servers = []
    for index in range(len(addresses)):
        servers.append(
            Python(PEERS / "ps_server.py", directory, config(index, len(addresses)), index, *addresses)
        )
        stack.callback(servers[-1].end)
    return Job(stack, directory, addresses, servers)


def start_ours(stack, directory, count=2):
    servers = [
        stack.enter_context(ps.Server(config(), ANY_PORT, index=index, servers=count, data_dir=directory))
        for index in range(count)
    ]
    return Job(stack, directory, [server.address for server in servers], servers)


@pytest.fixture(scope="module")
def paddles(addresses, tmp_path_factory):
    """Two of Paddle's servers, which take seconds to start."""
    with contextlib.ExitStack() as stack:
        yield start_real(stack, tmp_path_factory.mktemp("paddles"), addresses(2))


@pytest.fixture
def ours(cleanup, tmp_path):
    return start_ours(cleanup, tmp_path)


def assert_same_files(got, expected):
    assert len(expected) == SHARDS
    assert {name: set(rows) for name, rows in got.items()} == {
        name: set(rows) for name, rows in expected.items()
    }
    for name, rows in expected.items():
        for key, row in rows.items():
            assert_allclose(got[name][key], row, **CLOSE, err_msg=f"key {key}")


def count_rows(files):
    return sum(map(len, files.values()))


@pytest.mark.parametrize("name", SPARSE_UPDATES)
def test_sparse_pushes_leave_the_same_rows(paddles, ours, name):
    for job in (paddles, ours):
        job.train(ID[name])
    assert np.count_nonzero(paddles.pull(ID[name])[:, -1]) > 5
    assert_allclose(ours.pull(ID[name]), paddles.pull(ID[name]), **CLOSE)
    assert_same_files(ours.saved(ID[name], "rows"), paddles.saved(ID[name], "rows"))
    stat = ours.client.table_stat(ID[name]).result()
    assert stat.rows > stat.extended > 0
    assert paddles.client.table_stat(ID[name]).result() == (stat.rows, 0, 0)  # It never counts embedx.


@pytest.mark.parametrize("name", DENSE_UPDATES)
def test_dense_pushes_leave_the_same_parameters(paddles, ours, name):
    for job in (paddles, ours):
        job.train(ID[name], steps=20)
    assert np.all(paddles.pull(ID[name]) != 1)
    assert_allclose(ours.pull(ID[name]), paddles.pull(ID[name]), **CLOSE)


@pytest.mark.parametrize("name", AGEING)
def test_save_modes_and_shrink_choose_the_same_rows(paddles, ours, name):
    table, counts = ID[name], []
    for day, action in enumerate([0, 1, 1, "train", 2, 1, "train", 1, 3, "train", 2, 3, "shrink", 0]):
        jobs = (ours, paddles)
        for job in jobs:
            if day == 0 or action == "train":
                job.train(table, seed=day, steps=6 if day == 0 else 1)
            elif action == "shrink":
                job.client.shrink(table).result()
        if isinstance(action, int):
            got, expected = (job.saved(table, f"day{day}", action) for job in jobs)
            assert_same_files(got, expected)
            counts.append(count_rows(expected))
    whole, delta, empty_delta, *_, before_shrink, shrunk = counts
    assert whole > delta > empty_delta == 0
    assert before_shrink > shrunk > 0


def test_only_ours_saves_the_embedx_of_a_row_that_has_decayed(paddles, ours):
    table, widths = ID["decayed"], []
    for job in (paddles, ours):
        job.client.push_sparse(table, [0], np.float32([[0, 3, 3, 0, 0, 0, 0]])).result()
        job.client.shrink(table).result()
        widths.append(len(job.saved(table, "decayed")["part-000-00000"][0]))
    assert widths == [7, 7 + WIDTH + 1]


@pytest.mark.parametrize("name", EXCHANGES)
def test_a_save_loads_into_the_other_kind(paddles, cleanup, name):
    table = ID[name]
    two = start_ours(cleanup, paddles.directory)
    saver = paddles if name.endswith("real") else two
    saver.train(table)
    saver.client.save(table, name).result()
    files = list((paddles.directory / name).glob("*/part-*"))
    assert files and all((file.suffix == ".gz") == ("gzip" in name) for file in files)

    def load(loader, path):
        assert not np.allclose(loader.pull(table), saver.pull(table), **CLOSE)
        loader.client.load(table, path).result()
        assert_allclose(loader.pull(table), saver.pull(table), **CLOSE)

    loader = two if saver is paddles else paddles
    load(loader, name)
    for count in (1, 3):
        if saver is paddles:
            load(start_ours(cleanup, paddles.directory, count), name)
        else:
            saver = start_ours(cleanup, paddles.directory, count)
            saver.train(table, steps=6 + count)
            saver.client.save(table, f"{name}-{count}").result()
            load(paddles, f"{name}-{count}")
    if "dense-adam" not in name:  # Its results vary in Paddle.
        for job in (saver, loader):  # The rule's state came along.
            job.train(table, seed=9)
        assert_allclose(loader.pull(table), saver.pull(table), rtol=1e-3, atol=1e-4)


def test_paddle_serves_regions_partial_pushes_and_keys_in_any_order(paddles, tmp_path):
    client, dense, sparse = paddles.client, ID["dense"], ID["sparse"]
    values = np.arange(SIZE, dtype=np.float32)
    client.push_dense_param(dense, [values[:4], values[4:]]).result()
    client.push_dense(dense, np.full(SIZE, 2, np.float32))
    client.flush().result()
    pieces = [np.empty(20, np.float32), np.empty(SIZE - 20, np.float32)]
    assert_array_equal(np.concatenate(client.pull_dense(dense, pieces).result()), values - 1)

    rows = np.zeros((len(KEYS), 4 + WIDTH), np.float32)
    rows[:, 1], rows[:, 3] = 1, -0.2 * np.arange(len(KEYS))
    for server in (0, 1):
        own = client.servers_of(sparse, KEYS) == server
        client.push_sparse_partial(sparse, server, KEYS[own], rows[own]).result()
    for order in (np.random.default_rng(0).integers(0, len(KEYS), 500), np.array([len(KEYS) - 1])):
        assert_allclose(client.pull_sparse(sparse, KEYS[order]).result()[:, 0], order / 100, **CLOSE)
    assert not client.pull_sparse(sparse, [1000]).result().any()

    client.recv_and_save_table(sparse, tmp_path).result()
    first_rows = client.pull_sparse(sparse, KEYS[:50]).result()
    assert (tmp_path / "rows").read_bytes().endswith(first_rows.tobytes())

    client.clear(sparse).result()
    client.clear(ps.ALL_TABLES).result()
    assert client.table_stat(sparse).result().rows == len(
        KEYS
    )  # Paddle clears nothing, and a pull makes no row.
    assert client.table_stat(dense).result() == (0, 0, 0)


def test_geo_tables_tell_each_trainer_the_same_rows(paddles, ours):
    table, answers = ID["geo"], []
    values = np.random.default_rng(0).normal(size=(20, WIDTH)).astype(np.float32)

    def changes(client):
        pulled = [client.pull_geo_param(table, server).result() for server in (0, 1)]
        return [dict(zip(rows.keys.tolist(), rows.values.tolist())) for rows in pulled]

    for job in (paddles, ours):
        job.client.push_sparse_param(table, KEYS[:20], values).result()
        seen = [changes(job.client)]
        job.client.push_sparse(table, KEYS[15:35], values).result()
        seen.append(changes(job.client))
        job.other.push_sparse(table, [16, 17, 16], values[:3]).result()
        seen += [changes(job.client), changes(job.other), changes(job.other), job.pull(table).tolist()]
        answers.append(seen)
    assert answers[1] == answers[0]
    assert [sum(map(len, each)) for each in answers[0][:-1]] == [0, 20, 2, 20, 0]


def test_a_barrier_applies_the_mean_of_a_synchronous_table(paddles, ours):
    table, barrier = ID["sync"], ID["barrier"]
    for job in (paddles, ours):
        job.train(ID["idle"])
        idle = job.pull(ID["idle"])
        job.client.push_dense(table, np.full(SIZE, 2, np.float32)).result()
        job.other.push_dense(table, np.full(SIZE, 6, np.float32)).result()
        first = job.client.barrier(barrier)
        with pytest.raises(TimeoutError):
            first.result(SHORT_WAIT)
        assert_array_equal(job.other.pull_dense(table).result(), 1)  # The first's pull would wait.
        job.other.barrier(barrier, ps.BarrierType.RECV_BARRIER).result()
        first.result()
        assert_array_equal(job.pull(table), -1)
        # Paddle also gives every other dense table a gradient of zeros, which moves one with momentum.
        assert np.array_equal(job.pull(ID["idle"]), idle) == (job is ours)
        job.other.barrier(barrier, ps.BarrierType.LEAVE).result(WAIT_LIMIT)
        job.client.barrier(barrier).result(WAIT_LIMIT)
        assert_array_equal(job.pull(table), -1)


def test_paddle_saves_and_loads_all_tables_profiles_and_stops(cleanup, tmp_path, addresses):
    job = start_real(cleanup, tmp_path, addresses(2))
    tables = [ID["dense"], ID["sparse"]]
    job.client.start_profiler().result()
    for table in tables:
        job.train(table)
    assert job.client.stop_profiler().result() == []
    before = [job.pull(table) for table in tables]
    job.client.save(ps.ALL_TABLES, "all").result()
    for table in tables:
        job.train(table, steps=2)
    job.client.load(ps.ALL_TABLES, "all").result()
    for table, expected in zip(tables, before):
        assert_allclose(job.pull(table), expected, **CLOSE)

    # A global-step table crashes Paddle at its start, but a barrier table accepts the command.
    mismatched_client = cleanup.enter_context(
        ps.Client([ps.GlobalStep(ID["barrier"]), ps.GlobalStep(999)], job.addresses)
    )
    mismatched_client.push_global_step(ID["barrier"]).result()
    with pytest.raises(rankcall.RefusedError, match="server internal error"):  # Its log has the cause.
        mismatched_client.table_stat(999).result()
    job.client.stop_server().result()
    assert [server.finish()[0] for server in job.servers] == [0, 0]


def start_peers(stack, directory, tables, addresses):
    """Our servers, which know each other's addresses as Paddle's client needs."""
    return [
        stack.enter_context(ps.Server(tables, address, index=index, peers=addresses, data_dir=directory))
        for index, address in enumerate(addresses)
    ]


def test_paddles_client_works_with_our_servers(cleanup, tmp_path, addresses, real):
    table = addresses(2)
    ours = Job(cleanup, tmp_path, table, start_peers(cleanup, tmp_path, config(), table))
    process = real("ps_client", ours.directory, config(), *ours.addresses)

    def call(*words):
        process.tell(json.dumps(words))
        return json.loads(process.line())

    dense, sparse, values = ID["dense"], ID["sparse"], list(range(SIZE))
    call("push_dense_params", dense, [values[:4], values[4:]])
    assert_array_equal(ours.pull(dense), values)
    ours.train(dense)
    pulled = call("pull_dense_params", dense, [[0] * 20, [0] * (SIZE - 20)])
    assert_array_equal(np.concatenate(pulled), ours.pull(dense))

    ours.train(sparse)
    before, stat = [ours.pull(dense), ours.pull(sparse)], ours.client.table_stat(sparse).result()
    call("sparse_table_stat", sparse)
    call("save_one_model", sparse, "one", 0)
    call("save_all_model", "all", 0)
    ours.client.clear(ps.ALL_TABLES).result()
    call("load_one_table", sparse, "one", 0)
    assert_array_equal(ours.pull(sparse), before[1])
    assert_array_equal(ours.pull(dense), 1)
    call("load_model", "all", 0)
    assert_array_equal(ours.pull(dense), before[0])

    ours.client.push_sparse(
        ID["geo"], KEYS, np.float32(np.arange(len(KEYS) * WIDTH)).reshape(-1, WIDTH)
    ).result()
    for id, file in [(sparse, "rows"), (ID["geo"], "geo")]:
        call("recv_and_save_model", id, "by-paddle")
        ours.client.recv_and_save_table(id, ours.directory / "by-us").result()
        assert (ours.directory / "by-us" / file).read_bytes() == (
            ours.directory / "by-paddle" / file
        ).read_bytes()

    call("shrink_sparse_table", sparse, 0)
    assert 0 < ours.client.table_stat(sparse).result().rows < stat.rows

    (packed,) = call("get_client_info")
    assert ps.unpack_address(packed) == ("127.0.0.1:8500", 0)
    ours.other.connect_clients([packed])
    with pytest.raises(rankcall.RefusedError, match="handle_client2client_msg failed"):
        ours.other.send_to_client(0, 7, b"hello").result()  # Python cannot give it a handler.

    call("stop_server")
    assert all(server.wait(WAIT_LIMIT) for server in ours.servers)
    call("stop_worker")
    process.finish()
    assert (
        f"feasign size: {stat.rows}, mf size: {stat.extended}" in (ours.directory / "client.log").read_text()
    )


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_fleet_trainer_learns_on_our_servers(cleanup, real, addresses, tmp_path, mode):
    table = addresses(2)
    trainer = real("ps_trainer", tmp_path, mode, *table)
    text = json.loads(trainer.line())
    start_peers(cleanup, tmp_path, text, table)
    client, ids, losses = cleanup.enter_context(ps.Client(text, table)), np.arange(1, 40), []

    def has_learnt():
        trainer.tell("train")
        losses.extend(json.loads(trainer.line()))
        logits = client.pull_sparse(0, ids).result() @ client.pull_dense(1).result()
        return losses[-1] < losses[0] / 4 and np.array_equal(logits > 0, ids % 3 == 0)

    until(has_learnt)
    trainer.tell("stop")
    assert json.loads(trainer.line()) == "stopped"
    client.clear(0).result()
    client.load(0, "model").result()
    assert client.table_stat(0).result().rows >= len(ids)
