"""The status page in Chromium: on a real job, on a real controller, and on statuses that are made up."""

import json
import os
import re
import signal
import socket
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from browser import StatusPage, chromium
from playwright.sync_api import expect
from processes import WAIT_LIMIT, end_descendants, until
from supervisors import SupervisedJob

import rankcall

# Long ago, so that an age by the browser's clock would be wrong.
NOW = datetime(2020, 2, 2, 12, tzinfo=timezone.utc)
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module", autouse=True)
def no_leftovers():
    """Takes the place of the fixture that would end the browser after each test."""
    yield
    end_descendants()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def controller():
    with rankcall.Controller(2, "127.0.0.1:0", status_listen="127.0.0.1:0") as started:
        yield started


@pytest.fixture
def page(browser, controller):
    """The controller's page, not opened yet."""
    made = StatusPage(browser, f"http://{controller.status_address}/", timezone_id="UTC")
    yield made
    made.close()


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def made_up(world, ranks_per_host=2, changes=None, idle=0, **fields):
    """A job at step 100, whose steps take a second. `changes` has the fields that differ, by rank."""
    member = {"state": "connected", "step": 100, "phase": "train", "silent_ms": 0, "still_ms": idle * 1000}
    return {
        "time": ago(0),
        "role": "commanding",
        "ranks": [
            {
                "rank": rank,
                "host": f"host-{rank // ranks_per_host}",
                **member,
                **(changes or {}).get(rank, {}),
            }
            for rank in range(world)
        ],
        "totals": {"incidents": len(fields.get("incidents", []))},
        "stragglers": [],
        "step_times": [
            {"time": ago(idle + 100 - step), "step": step, "steps": 1, "seconds": 1} for step in range(1, 101)
        ],
        "incidents": [],
        **fields,
    }


def show(page, status):
    body = json.dumps(status)
    page.tab.route("**/status", lambda route: route.fulfill(body=body))
    page.open()


def test_text_from_ranks_stays_text(page, controller):
    def hostile(field):
        return f'"><img src=planted onerror=alert(1)></script><i>{field}'

    def fail(_):
        raise ValueError(hostile("error"))

    def rename(route):
        """These come from the machine and the Guard, so no worker here can choose them."""
        status = route.fetch().json()
        status["directory"] = hostile("directory")
        status["ranks"][0]["host"] = hostile("host")
        status["ranks"][1].update(state="lost", cause=hostile("cause") + "\u202ereversed", host="plain")
        route.fulfill(json=status)

    with rankcall.Worker(0, controller.address) as worker, rankcall.Worker(1, controller.address) as other:
        worker.on(hostile("name"))(fail)
        worker.set_progress(1, hostile("phase"))
        worker.start(), other.start()
        controller.wait_for_world(WAIT_LIMIT)
        worker.raise_fault(hostile("fault"))
        controller.call(hostile("name"), ranks=[0])
        page.tab.route("**/status", rename)
        page.open()
        for selector, fields in {
            "#title": ["directory"],
            "#findings": ["cause", "name", "host"],
            "#found": ["host", "phase"],
            "#incidents": ["fault"],
            "#action": ["name", "error", "host"],
        }.items():
            for field in fields:
                expect(page(selector)).to_contain_text(hostile(field))
        expect(page("#findings")).to_contain_text("cause reversed")
        page("#grid").hover(position={"x": 20, "y": 40})
        expect(page("#tip")).to_contain_text(hostile("host"))
        page("#found a").first.click()
        expect(page("#find")).to_have_value(hostile("host"))
        page.tab.unroute_all(behavior="wait")
    assert page("img, i").count() == 0


def test_the_headline_names_what_is_wrong(page):
    page.open()
    expect(page("#headline")).to_have_text("Ranks 0-1 have not joined")
    expect(page("#chart")).to_have_text("No step has been timed yet.")

    show(page, made_up(4, changes={0: {"step": 97}}, checkpoint={"step": 40, "age_seconds": 61}))
    expect(page("#banner.good")).to_contain_text("Training normally")
    expect(page("#checkpoint")).to_contain_text("1 min 1 s old")
    expect(page("#attention")).to_be_hidden()

    behind = {1: {"step": 99, "still_ms": 20_000}, 2: {"step": 80, "still_ms": 20_000}}
    show(page, made_up(4, changes=behind))
    expect(page("#banner.warning")).to_contain_text("Rank 2 on host-1 is not moving")

    show(page, made_up(4, changes={rank: {"phase": "wait"} for rank in (0, 2, 3)}, idle=90))
    expect(page("#banner.bad")).to_contain_text("Rank 1 on host-0 is not moving")

    show(page, made_up(4, changes={3: {"phase": "load"}}, idle=90))
    expect(page("#banner.bad")).to_contain_text("No step for 1 min 30 s")
    expect(page("#findings")).to_contain_text("takes 1 s. Rank 3 on host-1: step 100, in “load”.")

    evaluating = {"phase": "evaluation", "phase_limit_ms": -1}
    show(page, made_up(4, changes={0: evaluating, 1: {"phase": "wait"}}, idle=900))
    expect(page("#banner.good")).to_contain_text("In “evaluation”: rank 0.")

    incident = {"time": ago(3), "kind": "died", "cause": "rank 2 died", "step": 100, "ongoing": True}
    show(page, made_up(4, incidents=[{**incident, "lost_seconds": 3, "lost_steps": 0}]))
    expect(page("#banner.bad")).to_contain_text("Interrupted: rank 2 died")
    expect(page("#incidents")).to_contain_text("3 s so far")


def test_it_asks_once_at_a_time_while_visible_and_outlasts_silence(page):
    held = []

    def let_pass(seconds):
        page.tab.clock.run_for(seconds * 1000)
        page.tab.wait_for_timeout(100)  # For a request to reach us, if the page has made one.

    def next_request():
        for _ in range(WAIT_LIMIT):
            if held:
                return held.pop()
            let_pass(1)
        pytest.fail("the page has stopped asking")

    def set_hidden(hidden):
        page.tab.evaluate(
            """(value) => {
                Object.defineProperty(document, "hidden", { value, configurable: true });
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    page.tab.clock.install(time=0)
    page.tab.clock.pause_at(3600)
    page.tab.route("**/status", lambda route: held.append(route))
    page.open()
    next_request().fulfill(json=made_up(4))
    expect(page("#headline")).to_contain_text("Training normally")

    unanswered = next_request()
    let_pass(6)
    assert not held
    expect(page("#headline")).to_have_text("The job is not answering")
    unanswered.fulfill(status=502, body="Bad Gateway")
    expect(page("#headline")).to_contain_text("The job has gone")
    expect(page("#summary")).to_contain_text("No answer since 12:00:00")
    expect(page("main.stale #legend")).to_contain_text("4 fine")

    next_request().abort()
    last = next_request()
    set_hidden(True)
    last.fulfill(json=made_up(6))
    expect(page("main:not(.stale) #legend")).to_contain_text("6 fine")
    let_pass(60)
    assert not held
    set_hidden(False)
    next_request().fulfill(json=made_up(8))
    expect(page("#legend")).to_contain_text("8 fine")


def test_one_rank_among_16384_can_be_seen_and_found(page):
    world, lost = 16384, {9001: {"state": "lost", "cause": "no heartbeat for 5s"}}
    awaited = [{"rank": rank, "state": "pending" if rank == 777 else "ok"} for rank in range(world)]
    action = {"name": "save", "result": "running", "elapsed_ms": 2000, "limit_ms": 9000, "ranks": awaited}
    action["counts"] = {"ok": world - 1}
    for ranks_per_host, scheme, viewport in (1, "light", None), (world, "light", None), (8, "dark", PHONE):
        page.tab.emulate_media(color_scheme=scheme)
        page.tab.set_viewport_size(viewport or {"width": 1280, "height": 720})
        show(page, made_up(world, ranks_per_host, lost, action=action))
        victim = f"Rank 9001 on host-{9001 // ranks_per_host}"
        expect(page("#headline")).to_contain_text(f"{victim} is lost")
        expect(page("#action")).to_contain_text(f"Waiting for rank 777 on host-{777 // ranks_per_host}")

        pixels = page.pixels("--lost")
        assert len(pixels) > 100, "the lost rank is too small to see"
        page("#grid").click(position=pixels[len(pixels) // 2])
        expect(page("#tip")).to_contain_text(victim)
        expect(page("#found")).to_contain_text("no heartbeat for 5s")
        assert page("*").count() < 500, "elements for each rank or host would make it slow"
        assert page("#grid").bounding_box()["height"] < 700
        assert page("html").evaluate("(root) => root.scrollWidth <= root.clientWidth")

    page("#find").fill("host-97")
    expect(page("#found td:first-child")).to_have_text([str(rank) for rank in range(776, 784)])


def page_of(directory):
    """The default address has a path, and must stay the same through a restart."""
    command = [os.environ["RANKCALL_COMMAND"], "status", directory, "--json"]
    answer = subprocess.run(command, capture_output=True, timeout=WAIT_LIMIT)
    return answer.returncode == 0 and json.loads(answer.stdout).get("page")


def test_a_job_through_a_kill_a_slow_rank_and_its_end(browser, tmp_path):
    job = SupervisedJob(tmp_path, script=Path(__file__).with_name("watched_job.py"))
    try:
        victim = job.await_entry("resumed", rank=1)
        page = StatusPage(browser, until(lambda: page_of(tmp_path / "checkpoints"), "a page")).open()
        expect(page("#headline")).to_contain_text("Training normally")
        expect(page("#title")).to_have_text(str(tmp_path / "checkpoints"))
        expect(page("#summary")).to_contain_text("2 of 2 ranks connected, on 1 host.")
        expect(page("#snapshot")).to_contain_text(re.compile(r"s old\s*of step \d"))
        expect(page("#checkpoint")).to_contain_text(re.compile(r"s old\s*of step \d"))
        expect(page("#incidents")).to_have_text("None so far.")

        os.kill(victim.pid, signal.SIGKILL)
        expect(page("#incidents")).to_contain_text(re.compile(r"rank 1 died of SIGKILL.*\d m?s(,|$)"))
        expect(page("#chart .incident")).to_have_text("1")
        expect(page("#headline")).to_contain_text("Training normally")
        expect(page("#useful .figure")).to_have_text(re.compile(r"^[1-9]\d?(\.\d)?%$"))

        (tmp_path / "slow-1").touch()
        expect(page("#headline")).to_contain_text(f"Rank 1 on {socket.gethostname()} is slow")
        expect(page("#findings")).to_contain_text(re.compile(r"works [\d,]+% longer"))
        expect(page("#legend")).to_contain_text("1 slow")

        (tmp_path / "finish").touch()
        assert job.wait() == [0, 0]
        expect(page("#headline")).to_contain_text("The job has gone")
        expect(page("main.stale #incidents")).to_contain_text("rank 1 died of SIGKILL")
        page.close()
    finally:
        print(job.output)
