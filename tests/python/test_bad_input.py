import copy
import math
import pickle
import subprocess

import pytest

import rankcall
from rankcall import ArgumentError, _abi, _version
from support import ANY_PORT, VERSION, WAIT_LIMIT, in_background

GOOD = {
    rankcall.Controller: {"world_size": 1, "listen": ANY_PORT},
    rankcall.Worker: {"rank": 0, "connect": "127.0.0.1:1"},  # It is never started.
    rankcall.Engine: {"world_size": 1, "send": print},
}


def cases(*rows):
    return [pytest.param(*row, id=ascii(row[:-2])[:70]) for row in rows]


@pytest.fixture
def objects(new_job, cleanup):
    controller, workers = new_job(2)
    engine = rankcall.Engine(2, lambda message: engine.reply(message.rank, message.serial))
    return {"controller": controller, "worker": workers[0], "engine": cleanup.enter_context(engine)}


@pytest.mark.parametrize(
    "kind, change, error, message",
    cases(
        ("Controller", {"world_size": "8"}, TypeError, "world_size must be an integer, not str"),
        ("Controller", {"world_size": 8.0}, TypeError, "not float"),
        ("Controller", {"world_size": True}, TypeError, "not bool"),
        ("Controller", {"world_size": 0}, ArgumentError, "from 1 to 1048576"),
        ("Controller", {"world_size": 2**32 + 1}, ArgumentError, "from 1 to 1048576"),
        ("Controller", {"listen": ("127.0.0.1", 0)}, TypeError, "listen must be a str"),
        ("Controller", {"listen": "127.0.0.1"}, ArgumentError, "127.0.0.1"),
        ("Controller", {"listen": "127.0.0.1:0\0"}, ArgumentError, "NUL"),
        ("Controller", {"job": "j" * 256}, ArgumentError, "255"),
        ("Controller", {"job": "\udc80"}, ArgumentError, "not valid text"),
        ("Controller", {"insecure": "no"}, TypeError, "True or False"),
        ("Controller", {"tls": True}, TypeError, "rankcall.TLS"),
        ("Controller", {"policy": "best"}, ArgumentError, "isolate"),
        ("Controller", {"grace": -1}, ArgumentError, "grace must be above 0"),
        ("Controller", {"heartbeat_timeout": 0.01}, ArgumentError, "100"),
        ("Worker", {"rank": None}, TypeError, "not NoneType"),
        ("Worker", {"rank": -1}, ArgumentError, "from 0 to 1048575"),
        ("Worker", {"rank": 2**32}, ArgumentError, "from 0 to 1048575"),
        ("Worker", {"connect": b"127.0.0.1:1"}, TypeError, "not bytes"),
        ("Worker", {"connect": "127.0.0.1:99999"}, ArgumentError, "99999"),
        ("Engine", {"world_size": 2**20 + 1}, ArgumentError, "from 1 to 1048576"),
        ("Engine", {"send": None}, TypeError, "send must be a function"),
        ("Engine", {"confirms": 1}, TypeError, "True or False"),
    ),
)
def test_settings(kind, change, error, message):
    kind = getattr(rankcall, kind)
    with pytest.raises(error, match=message):
        kind(**{**GOOD[kind], **change})


@pytest.mark.parametrize("caller", ["controller", "engine"])
@pytest.mark.parametrize(
    "change, error, message",
    cases(
        ({"name": b"echo"}, TypeError, "name must be a str"),
        ({"name": ["echo"]}, TypeError, "name must be a str"),
        ({"name": "ec\0ho"}, ArgumentError, "NUL"),
        ({"payload": "text"}, TypeError, "payload must be bytes, not str"),
        ({"payload": 5}, TypeError, "payload must be bytes, not int"),
        ({"payload": None}, TypeError, "payload must be bytes"),
        ({"payload": {}}, ArgumentError, "at least one rank"),
        ({"payload": {2: b""}}, ArgumentError, "from 0 to 1"),
        ({"payload": {0: b""}, "ranks": [0]}, ArgumentError, "`ranks` must be None"),
        ({"ranks": 1}, TypeError, "iterable of integers"),
        ({"ranks": "01"}, TypeError, "iterable of integers"),
        ({"ranks": []}, ArgumentError, "at least one rank"),
        ({"ranks": [2**32]}, ArgumentError, "from 0 to 1"),
        ({"timeout": "1"}, TypeError, "number of seconds"),
        ({"timeout": True}, TypeError, "number of seconds"),
        ({"timeout": 0}, ArgumentError, "above 0"),
        ({"timeout": math.nan}, ArgumentError, "above 0"),
        ({"timeout": math.inf}, ArgumentError, "30 days"),
        ({"timeout": 10**400}, ArgumentError, "30 days"),
        ({"policy": 2}, TypeError, "policy must be a str"),
        ({"policy": "best"}, ArgumentError, "isolate"),
    ),
)
def test_call_is_refused_and_the_next_works(objects, caller, change, error, message):
    assert objects[caller].call("echo", timeout=1e3).ok
    with pytest.raises(error, match=message):
        objects[caller].call(**{"name": "echo", **change})
    assert objects[caller].call("echo").ok


@pytest.mark.parametrize("caller", ["controller", "engine"])
def test_payload_past_the_limit(objects, caller):
    with pytest.raises(ArgumentError, match=f"the limit is {_abi.MAX_PAYLOAD}"):
        objects[caller].call("echo", bytes(_abi.MAX_PAYLOAD + 1))


async def coroutine(_):
    pass


@pytest.mark.parametrize(
    "use, error, message",
    cases(
        ("controller.call('')", ArgumentError, "needs a name"),
        ("controller.call('n' * 256)", ArgumentError, "255"),
        ("controller.call('mindio.exit')", ArgumentError, "MindIO"),
        ("controller.wait_for_world(-1)", ArgumentError, "0 seconds or more"),
        ("controller.next_event(math.nan)", ArgumentError, "0 seconds or more"),
        ("worker.wait_joined('1')", TypeError, "number of seconds"),
        ("worker.on(print)", TypeError, r'@worker.on\("name"\)'),
        ("worker.on('')(print)", ArgumentError, "name"),
        ("worker.on('mindio.exit')", ArgumentError, "MindIO"),
        ("worker.on('save')(None)", TypeError, "plain function"),
        ("worker.on('save')(coroutine)", TypeError, "plain function"),
        ("worker.set_progress(1.5)", TypeError, "step must be an integer"),
        ("worker.set_progress(2**63)", ArgumentError, "step must be from 0"),
        ("worker.set_progress(1, 'p' * 256)", ArgumentError, "255"),
        ("worker.raise_fault(OSError())", TypeError, "must be a str"),
        ("engine.call('save', retries=-1)", ArgumentError, "retries must be from 0"),
        ("engine.reply(2, 1)", ArgumentError, "from 0 to 1"),
        ("engine.reply(0, 1, status=2**32)", ArgumentError, "status must be from 0"),
        ("engine.confirm(0, None)", TypeError, "serial must be an integer"),
        ("engine.declare_lost(-1)", ArgumentError, "from 0 to 1"),
    ),
)
def test_methods(objects, use, error, message):
    with pytest.raises(error, match=message):
        eval(use, {**globals(), **objects})


@pytest.mark.parametrize(
    "use",
    [
        *(f"controller.{use}" for use in ("call('echo')", "stacks()", "cancel()", "report()", "status()")),
        *(f"controller.{use}" for use in ("wait_for_world()", "next_event()", "__enter__()")),
        *(f"worker.{use}" for use in ("on('save')(print)", "start()", "wait_joined()", "poll()")),
        *(f"worker.{use}" for use in ("set_progress(1)", "raise_fault('')")),
        *(f"engine.{use}" for use in ("call('echo')", "reply(0, 1)", "confirm(0, 1)", "cancel()")),
        *(f"engine.{use}" for use in ("report()", "declare_lost(0)", "declare_back(0)")),
    ],
)
def test_use_after_close(objects, use):
    kind = use.split(".")[0]
    objects[kind].close()
    objects[kind].close()
    with pytest.raises(rankcall.ClosedError, match=f"the {kind} is closed"):
        eval(use, objects)


def test_close_ends_the_waits_of_other_threads(new_controller):
    controller = new_controller()
    waits = [in_background(controller.wait_for_world), in_background(controller.next_event)]
    controller.next_event(0.1)
    controller.close()
    assert [type(wait.exception(WAIT_LIMIT)) for wait in waits] == [rankcall.ClosedError] * 2


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy])
def test_handles_are_not_copied(objects, duplicate):
    for each in objects.values():
        with pytest.raises(TypeError, match="make one in each process"):
            duplicate(each)


def with_version(number):
    return f"unsigned rankcall_version(void) {{ return {number}; }}"


@pytest.mark.parametrize(
    "source, message",
    [
        (None, "library.so: cannot open"),
        ("int another_library;", "undefined symbol: rankcall_version"),
        (with_version(1), f"is version 0.0.1, and this package is made for {VERSION}"),
        (with_version(99002003), f"is version 99.2.3, and this package is made for {VERSION}"),
        (with_version(_version.VERSION[0] * 10**6 + 999999), "undefined symbol: rankcall_"),
    ],
    ids=["missing", "foreign", "older", "next major", "incomplete"],
)
def test_unusable_library(python, tmp_path, source, message):
    library = tmp_path / "library.so"
    if source:
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=source.encode(), check=True
        )
    status, _, errors = python(
        "-c", "import rankcall as r; r.Engine(1, print)", RANKCALL_LIBRARY=library
    ).finish()
    last = errors.splitlines()[-1]
    assert status == 1 and "LibraryError" in last and message in last


def test_demo_without_a_library_says_so_in_one_line(python, tmp_path):
    status, _, errors = python("-m", "rankcall", "demo", RANKCALL_LIBRARY=tmp_path / "absent.so").finish()
    (line,) = errors.splitlines()
    assert status == 1 and "absent.so" in line
