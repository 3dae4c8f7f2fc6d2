"""Whole jobs of Paddle's fleet on our servers, started as docs/fleet.md says."""

import ctypes
import os
import shutil
import signal
import socket

import numpy as np
import pytest
from fleet_job import IDS, SERVER_CONFIG, TRAINERS, Job, kill_group, pull_model, table_ids
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import manual
import rankcall
from rankcall import ps
from support import WAIT_LIMIT, until

INSTALL, WRITE_CONFIG = manual.blocks("docs/fleet.md")
LAUNCH, SERVE = manual.blocks("docs/fleet.md", "sh")
SERVERS = ("server 0", "server 1")
SAVE = "fleet.save_persistables(executor, {!r})".format
SHORT_WAIT = 1  # For what must not happen. A slow machine can only make a test miss it.
CLONE_NEWUTS = 0x04000000


@pytest.fixture(scope="module", autouse=True)
def host_name(only_loopback):
    """Paddle listens at the address of the host's name, so this process gets a name of its own."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWUTS) == 0
    socket.sethostname("localhost")


def launch(cleanup, directory, mode="async", init_server="", **options):
    job = Job(cleanup, directory, mode, INSTALL, **options)
    # The launcher picks its ports long before they are bound, so they must be none that the kernel hands out.
    job.launcher = job.spawn("env", "PORT_RANGE=10000:19000", "sh", "-c", LAUNCH)
    job.accept(2)
    job.serve(*SERVERS, arguments=init_server)
    job.accept(2)  # A trainer's minimize waits for the servers.
    job.run("start_trainer()")
    return job


def accuracy(job):
    """Of the servers' embeddings with trainer 0's layers, over every pair of ids."""
    model, (layers,) = job.model(), job.run("variables()", "trainer 0")
    hidden = np.tanh(model["deep"] @ layers["fc_0.w_0"] + layers["fc_0.b_0"])
    logits = model["wide"].sum(axis=1)[:, None] + (hidden @ layers["fc_1.w_0"] + layers["fc_1.b_0"]).T
    return np.mean((logits > 0) == ((IDS[:, None] % 3 == 0) | (IDS % 4 == 0)))


def dense_values(variables):
    """Sorted, because fleet chooses the order of the variables in its table."""
    return np.sort(
        np.concatenate([each.ravel() for name, each in variables.items() if name.startswith("fc")])
    )


def files_in(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("mode", ["async", "geo"])
def test_a_job_trains_saves_loses_a_server_and_resumes(cleanup, tmp_path, mode):
    job = launch(cleanup, tmp_path, mode, shards=None)
    until(lambda: job.run("train(200)") and accuracy(job) > 0.99)
    job.run(SAVE("model"))
    saved = job.saved_model("model")
    if mode == "async":  # Geo trainers keep sending in the background.
        assert_equal(job.model(), saved)
    job.run("train(50)")
    until(lambda: not any(np.array_equal(values, saved[name]) for name, values in job.model().items()))
    kill_group(job.pids["server 1"])
    assert job.launcher.wait(WAIT_LIMIT) != 0

    job = launch(cleanup, tmp_path, mode, init_server="'model'", shards=None)
    assert_equal(job.model(), saved)
    for variables in job.run("variables()"):
        assert_array_equal(dense_values(variables), np.sort(saved["MergedDense"]))
        for name in variables.keys() & saved.keys():
            assert_array_equal(variables[name][IDS], saved[name])
    assert accuracy(job) > 0.95
    job.run("train(50)")
    job.run("fleet.stop_worker()")
    job.finish(SAVE(str(tmp_path / "later")), *TRAINERS)
    assert job.launcher.wait(WAIT_LIMIT) == 0
    assert files_in(tmp_path / "later")


def test_a_load_reaches_the_rows_that_geo_trainers_hold(cleanup, tmp_path, addresses):
    job, table = Job(cleanup, tmp_path, "geo", INSTALL), addresses(1)
    for role in ("server 0", "trainer 0"):
        job.spawn_role(role, table, trainers=1)
    job.accept(1)
    job.serve("server 0")
    job.accept(1)
    job.run("start_trainer()", "trainer 0")
    job.run("fleet.save_inference_model(executor, 'export', ['wide_id', 'deep_id'], [logit])", "trainer 0")
    saved = job.model()
    assert saved["wide"].tobytes() in (tmp_path / "export/dnn_plugin/wide").read_bytes()

    def trainer_has(rows):
        return np.allclose(job.run("variables()", "trainer 0")[0]["wide"][IDS], rows, atol=1e-5)

    job.run("train(5)", "trainer 0")
    until(lambda: trainer_has(job.model()["wide"]))
    assert not trainer_has(saved["wide"])
    job.run("fleet.load_model('export', 0)", "trainer 0")
    until(lambda: trainer_has(saved["wide"]))


def test_commands_work_or_raise_and_a_refused_save_fails_the_job(cleanup, tmp_path):
    job = launch(cleanup, tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "disk").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    export = "fleet.save_inference_model(executor, {!r}, ['wide_id', 'deep_id'], [logit])".format
    for command, cause in [
        (SAVE("file/model"), "not a directory"),
        (SAVE("hdfs:/model"), "cannot reach hdfs:/model"),
        (SAVE(""), "the path is empty"),
        ("fleet.save_persistables(executor, 'patch', mode=5)", "the mode is from 0 to 3"),
        ("fleet.save_one_table(0, 'file/model', 0)", "not a directory"),
        ("fleet.save_one_table(77, 'model', 0)", "77"),
        (export("file/model"), "Not a directory"),
        ("fleet.load_model('absent', 0)", "there is no save"),
        ("fleet.load_one_table(0, 'absent', 0)", "there is no save"),
        ("fleet.load_inference_model('absent', 0)", "there is no save"),
    ]:
        first, second = job.attempt(command)
        assert cause in str(first), command
        assert second is None, command
    for error in job.attempt("fleet.save_cache_model('cache')"):
        assert "no cache model" in str(error)

    for save, load in [
        (SAVE("link/model"), "fleet.load_model('disk/model', 0)"),
        (export("export"), "fleet.load_model('export', 0)"),
        (export("export"), "fleet.load_inference_model('export', 0)"),
    ]:
        job.run("train(20)")
        job.run(save)
        saved = job.model()
        job.run("train(20)")
        assert not np.array_equal(job.model()["wide"], saved["wide"])
        job.run(load)
        assert_equal(job.model(), saved)
    job.run("fleet.save_dense_params(executor, 'dense', scope, program)")
    assert saved["MergedDense"][:4].tobytes() in (tmp_path / "dense").read_bytes()
    job.run("fleet.shrink(), fleet.check_save_pre_patch_done(), fleet.fleet.save_cache_table(0, 1)")

    job.finish(SAVE("file/model"), *TRAINERS)
    assert job.launcher.wait(WAIT_LIMIT) != 0
    logs = "".join(log.read_text(errors="replace") for log in (tmp_path / "log").glob("workerlog.*"))
    assert "RefusedError" in logs


def test_a_server_that_is_restarted_alone_never_replaces_the_good_save(cleanup, tmp_path, addresses):
    job, table = Job(cleanup, tmp_path, preamble=INSTALL), addresses(2)
    for role in (*SERVERS, *TRAINERS):
        job.spawn_role(role, table, FLAGS_LAUNCH_BARRIER="0")
    job.accept(4)
    job.tell("start_trainer()", "trainer 1")
    job.serve(*SERVERS)
    assert not job.links["trainer 1"].poll(SHORT_WAIT), "it must wait for trainer 0's initial values"
    job.run("start_trainer()", "trainer 0")
    assert job.answer("trainer 1") is None
    assert_equal(*job.run("variables()"))
    for path in ("older", "model"):
        job.run("train(20), fleet.get_fl_client().client_flush()")
        job.run(SAVE(path), "trainer 0")
    good = files_in(tmp_path / "model")

    for init_server in ("", "'older'"):
        kill_group(job.pids["server 1"])
        job.spawn_role("server 1", table)
        job.accept(1)
        job.serve("server 1", arguments=init_server)
        for command in (SAVE("model"), "fleet.save_dense_params(executor, 'dense', scope, program)"):
            (error,) = job.attempt(command, "trainer 0")
            assert "server 1 has lost table" in str(error), command
        assert files_in(tmp_path / "model") == good
        assert not (tmp_path / "dense").exists()

    job.run("fleet.load_model('model', 0)", "trainer 0")
    assert_equal(job.model(), job.saved_model("model"))
    job.run("train(20)")
    job.run(SAVE("model"), "trainer 0")
    assert files_in(tmp_path / "model") != good


def test_init_server_loads_what_a_save_has(cleanup, tmp_path, addresses, real):
    job, table = Job(cleanup, tmp_path, preamble=INSTALL), addresses(1)
    job.spawn_role("server 0", table)
    job.accept(1)
    (config,) = job.run(SERVER_CONFIG, "server 0")
    ids, paddles = table_ids(config), addresses(1)
    real("ps_server", tmp_path, config, 0, *paddles)
    with ps.Client(config, paddles, transport=rankcall.Transport(connect_timeout=WAIT_LIMIT)) as client:
        dense = ids["MergedDense"]
        client.push_dense_param(dense, np.arange(client.shape(dense).size)).result()
        for name in ("wide", "deep"):
            client.push_sparse(
                ids[name], IDS, np.ones((len(IDS), client.shape(ids[name]).push_width))
            ).result()
        client.save(ps.ALL_TABLES, "paddles").result()
    saved = pull_model(config, paddles)

    def loaded_by(arguments, save=()):
        job.run(f"fleet.init_server({arguments})", "server 0")
        with ps.Client(config, table) as client:
            loaded = {name for name, id in ids.items() if not client.is_initial(id).result()}
            for id, path in save:
                client.save(id, tmp_path / path).result()
        for name in loaded:
            assert_allclose(pull_model(config, table)[name], saved[name], rtol=1e-5)
        job.run("fleet.fleet._runtime_handle._server.close()", "server 0")
        return loaded

    def error_of(expression):
        return str(job.attempt(expression, "server 0")[0])

    assert "before fleet.run_server()" in error_of("fleet.run_server()")
    saves = [(ps.ALL_TABLES, "ours"), (ids["wide"], "sparse"), (ids["deep"], "sparse")]
    assert loaded_by("'paddles'", saves) == ids.keys()
    assert loaded_by(repr(str(tmp_path / "ours"))) == ids.keys()
    assert loaded_by("'sparse'") == {"wide", "deep"}
    assert "(MergedDense), which starts afresh" in (tmp_path / "output.log").read_text()
    assert loaded_by("'ours', ['deep']") == {"deep"}
    assert loaded_by("'ours', []") == loaded_by("") == set()
    assert "the sparse variables are" in error_of("fleet.init_server('ours', ['depp'])")
    assert "there is no save" in error_of("fleet.init_server('absent')")
    shutil.rmtree(tmp_path / "ours" / f"{dense:03}")
    assert f"ours/{dense:03}" in error_of("fleet.init_server('ours')")

    job.run("rankcall.paddle.install(data_dir='disk')", "server 0")
    assert "not within the server's data directory" in error_of("fleet.init_server('sparse')")


def test_without_install_nothing_hangs_and_the_servers_report_a_lost_save(cleanup, tmp_path):
    job, table = Job(cleanup, tmp_path), ["127.0.0.1:29710", "127.0.0.1:29711"]
    gloo = {
        "PADDLE_WITH_GLOO": "1",
        "PADDLE_GLOO_RENDEZVOUS": "2",
        "PADDLE_GLOO_FS_PATH": str(tmp_path / "gloo"),
    }
    for role in TRAINERS:
        job.spawn_role(role, table, FLAGS_LAUNCH_BARRIER="0", **gloo)
    job.accept(2)
    job.run(f"exec({WRITE_CONFIG!r})", "trainer 0")
    assert "before the distributed optimizer" in str(job.attempt(f"exec({INSTALL!r})", "trainer 0")[0])
    path = os.pathsep.join([os.path.dirname(os.environ["RANKCALL_COMMAND"]), os.environ["PATH"]])
    servers = [
        job.spawn("sh", "-c", SERVE.replace("rankcall ps", "exec rankcall ps"), PATH=path, INDEX=i)
        for i in "01"
    ]
    until(lambda: all(map(is_listening, table)))
    job.run("start_trainer(), train(20)")
    job.run(SAVE("model"))
    assert files_in(tmp_path / "saves/model")
    assert job.run("fleet.save_cache_model('cache')") == [0, -1]
    job.run("fleet.check_save_pre_patch_done(), fleet.stop_worker()")
    for server in servers:
        server.send_signal(signal.SIGTERM)
    assert [server.wait(WAIT_LIMIT) for server in servers] == [1, 1]
    assert "no cache model" in (tmp_path / "output.log").read_text(errors="replace")


def is_listening(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_install_names_a_paddle_that_has_no_parameter_server(python):
    status, _, errors = python(
        "-c", f"import paddle; del paddle.base.core.DistFleetWrapper\n{INSTALL}"
    ).finish()
    assert status == 1
    assert "LibraryError: Paddle 2.6.2 has no parameter server" in errors
