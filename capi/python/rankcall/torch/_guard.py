"""The training loop's view: resume, mark the steps, and stay alive until the checkpoint is durable."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType

import torch.distributed as dist

from .. import TLS, ArgumentError, StateError, snapshot
from . import _directory, _forecast, _network, _random, _supervision
from ._commands import ConsoleSettings
from ._errors import CheckpointError, Interrupted, Stopped, describe
from ._finite import Finite
from ._incident_file import IncidentFile
from ._incidents import OWNER_STOP, signal_cause
from ._job import Job
from ._keepers import join_keepers
from ._links import Handlers, Links
from ._live_recorder import LiveRecorder
from ._log import log
from ._loop import Loop
from ._messages import Trouble
from ._on_demand import SaveOnDemand
from ._recorder import Recorder
from ._relays import join_relay
from ._resume import Resumed, resume
from ._save_requests import SaveRequests
from ._saver import Saver
from ._settings import check_count, check_seconds, check_signals, check_type
from ._signals import StopSignals, children_deferred
from ._single_file import Load, Save
from ._snapshot_recorder import SnapshotRecorder
from ._state import State, Stateful
from ._stop import Stop
from ._waits import marking_waits
from ._watched_directory import WatchedDirectory
from ._world import gather, on_first_rank, require_process_group

# How long after a stop the main thread has to reach a step's end, which may give a newer snapshot.
PARK_TIMEOUT = 3.0
# How long a stopping rank waits until the others have been told to stop. If it exited sooner, they would take
# its exit for the cause.
ORDER_TIMEOUT = 2.0
# How long after the save the main thread has to leave the `with` block, before the process exits without it.
UNWIND_TIMEOUT = 3.0
MAX_PHASE_LIMIT = 30 * 24 * 3600.0


class Guard:
    """Keeps a job's state safe from its ranks' and machines' failures, and resumes it where it was.

        with Guard("checkpoints", {"model": model, "optimizer": optimizer}) as guard:
            for step in guard.steps(1000):
                optimizer.zero_grad()
                model(batch(step)).backward()
                optimizer.step()

    Every rank enters and leaves the block, on its main thread; both are collectives. Entering loads the
    newest state. After a failure or a signal the block ends in `Stopped`, or in the exception that caused it.

    directory          Where checkpoints go. Every rank must see the same one.
    state              Objects with `state_dict` and `load_state_dict`, by name.
    save_every         Steps between the checkpoints that are written in the background.
    keep               How many checkpoints stay. None is all.
    snapshots          False does without the copy in memory, and so saves nothing after a failure.
    stall_limit        Seconds without a step after which the job is saved and stopped. None is for ever.
                       A step that takes far longer than usual gets the ranks' stacks logged in any case.
    save, load         In place of `torch.save(checkpoint, path)` and `torch.load(path)`.
    save_timeout       Seconds after which another writer takes over.
    signals            Those that save and stop the job.
    host               This machine's address, if it cannot be found from MASTER_ADDR.
    status_listen      HOST:PORT on rank 0's machine for the page, /status and /metrics, in plain HTTP and for
                       anybody. Without it they are on loopback, at an address that `rankcall status` shows.
    tls, insecure      As for `rankcall.Controller`, in place of the keys that the machines make.
    heartbeat_timeout  Seconds after which a silent rank is lost.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        state: Mapping[str, Stateful],
        *,
        save_every: int | None = None,
        keep: int | None = 2,
        snapshots: bool = True,
        stall_limit: float | None = None,
        save: Save | None = None,
        load: Load | None = None,
        save_timeout: float = 600.0,
        signals: Iterable[int] | None = None,
        host: str | None = None,
        tls: TLS | str | None = None,
        insecure: bool = False,
        heartbeat_timeout: float | None = None,
        status_listen: str | None = None,
    ) -> None:
        check_type("directory", directory, (str, os.PathLike), "a path")
        check_type("host", host, (str, type(None)), "a str")
        check_type("status_listen", status_listen, (str, type(None)), "a str such as '127.0.0.1:29601'")
        check_type("tls", tls, (TLS, str, type(None)), "a rankcall.TLS or a str")
        check_type("insecure", insecure, (bool,), "a bool")
        check_type("snapshots", snapshots, (bool,), "a bool")
        check_seconds("save_timeout", save_timeout)
        for name, seconds in ("stall_limit", stall_limit), ("heartbeat_timeout", heartbeat_timeout):
            if seconds is not None:
                check_seconds(name, seconds)
        for name, count in ("save_every", save_every), ("keep", keep):
            if count is not None:
                check_count(name, count)
        for name, function in ("save", save), ("load", load):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        self._signals = StopSignals(None if signals is None else check_signals(signals), self._on_signal)
        self._state = State(state)
        self._keep = keep and int(keep)
        self._links = Links()
        self._directory = WatchedDirectory(_directory.resolve(directory), self._keep, self._links.writing)
        self._save_every, self._snapshots = save_every and int(save_every), snapshots
        self._save_timeout = float(save_timeout)
        self._save, self._load = save, load
        self._host, self._tls, self._insecure = host, tls, insecure
        self._status_listen = status_listen
        self._incidents = IncidentFile(self._directory.path)
        self._limits = {"heartbeat_timeout": heartbeat_timeout, "progress_limit": stall_limit}

        self._supervision = _supervision.of_this_rank()
        self._stop = Stop(self._links.raise_fault)
        self._entered = False
        self._in_update = False
        self._failed_first = False  # An exception here, and nothing earlier, stopped this rank.
        self._parked, self._saved, self._left = threading.Event(), threading.Event(), threading.Event()
        self._stopped: Stopped | None = None

    @property
    def step(self) -> int:
        """How many steps are complete, those before a resume included."""
        if not self._entered:
            raise StateError("a Guard has no step before its `with` block")
        return self._loop.step

    def steps(self, count: int) -> Iterator[int]:
        """Yields the numbers from `step` up to `count`. Each turn of the loop is a step, and the state
        between two turns is what a restart gets. Every rank takes the same turns."""
        self._require_block("steps")
        check_count("the number of steps", count, 0)
        with self._stopping():
            return self._turns(self._loop.steps(int(count)))

    def _turns(self, turns: Iterator[int]) -> Iterator[int]:
        self._require_block("steps")
        with self._stopping():
            for step in turns:
                yield step
                self._require_block("steps")

    @contextmanager
    def update(self) -> Iterator[None]:
        """Brackets all that changes the parameters in one step. Outside `steps` it also counts the step. An
        exception in it stops the job, even if it is caught."""
        self._require_block("update")
        with self._stopping():
            self._loop.before_update()
        with children_deferred():
            self._in_update = True
            try:
                yield
            except BaseException as error:
                self._fail(error)
                raise
            finally:
                self._in_update = False
            with self._stopping():
                self._loop.after_update()

    @contextmanager
    def phase(self, name: str, *, limit: float | None = None) -> Iterator[None]:
        """Gives long work, such as an evaluation, `limit` seconds in place of `stall_limit`. None is for
        ever. It is no collective: the limit also covers the ranks that wait for this one."""
        self._require_block("phase", may_be_in_update=True)
        with self._links.phase(name, limit):
            yield

    def _on_step(self, step: int) -> None:
        self._links.set_progress(step)
        self._supervision.set_step(step)
        if step == self._first_step + 1:  # An optimiser has no state before its first step.
            has_own_format = self._load is not None or self._save is not None
            _forecast.look_ahead(self._state, self._directory, step, has_own_format=has_own_format)

    def save(self) -> None:
        """Has a checkpoint written, at the latest when the block ends. Any ranks may call it, if rank 0 does.

        In a turn of `steps` it is of that step's end. Without `steps`, rank 0 first writes its own state.
        """
        self._require_block("save")
        with self._stopping(), self._links.saving():
            self._loop.save()

    def __enter__(self) -> Guard:
        if self._entered or StopSignals.active:
            raise StateError("a Guard can be entered only once, and not inside another")
        _require_main_thread("a Guard must be entered")
        require_process_group()
        with ExitStack() as cleanup:
            resumed = self._set_up(cleanup)
            self._links.set_progress(self._first_step)
            self._signals.install()
            cleanup.callback(self._signals.restore)
            summary = resumed.summary if resumed and self._state.rank == 0 else None
            if self._state.rank == 0:
                self._incidents.note_start(self._owner, self._first_step)
            self._supervision.entered(self._first_step, summary, self._signals.numbers)
            self._cleanup = cleanup.pop_all()
        threading.Thread(target=self._watch, name="rankcall-guard", daemon=True).start()
        self._entered = True
        return self

    def _set_up(self, cleanup: ExitStack) -> Resumed | None:
        state, directory = self._state, self._directory
        state.survey()
        if state.sharded and (self._save or self._load):
            raise ArgumentError(
                "`save` and `load` are for one file, and sharded state is written as a folder"
            )
        cleanup.callback(directory.release)
        supervision = self._supervision
        # The machines of a launch do not change, so a restart has the network and the keys of before.
        earlier = supervision.guards.by_directory.get(directory.path)
        claim = on_first_rank(
            lambda: None if self._incidents.is_stopped_launch() else directory.claim(is_restart=bool(earlier))
        )
        if claim is None:
            raise Stopped(f"the launcher has restarted the job, but {OWNER_STOP}", None, 0)
        self._owner = claim.owner
        gather(lambda: directory.join(claim, state.rank))
        place = self._host, self._tls, self._insecure, directory.private, claim.owner
        network = (
            earlier.network if earlier else _network.survey(*place, has_supervisor=supervision.has_supervisor)
        )
        self._links.prepare(network)
        cleanup.callback(self._links.close)
        reporter = join_relay(supervision, network, directory, claim, self._limits)
        saver = Saver(directory, claim.owner, self._save)
        rank = None
        if self._snapshots:
            rank = cleanup.enter_context(join_keepers(network, directory, claim, supervision))
        generation = _newest(rank) if rank else None
        if generation:
            cleanup.callback(generation.close)

        resumed = resume(state, saver, generation, self._load)
        self._first_step = resumed.step if resumed else 0
        start = state.capture()  # A loader makes its iterator now, before the random states are set.
        job = Job(claim.owner, state.sharded, self._keep, self._save is not None, self._save_timeout)
        self._recorder: Recorder
        if rank:
            self._recorder = snapshots = SnapshotRecorder(
                rank, claim.job, state, saver, job, self._stop, Finite(start)
            )
            if not generation:
                gather(lambda: snapshots.require_room(self._first_step, start))
            elif resumed and resumed.from_memory and (state.sharded or state.rank == 0):
                snapshots.write_behind(generation)
            else:
                generation.close()
        else:
            self._recorder = LiveRecorder(state, saver, job, self._stop, Finite(start))
        self._recorder.save_phase = lambda: self._links.phase(
            "save", min(self._save_timeout, MAX_PHASE_LIMIT)
        )
        on_demand = SaveOnDemand(self._recorder.save_on_demand)
        cleanup.callback(on_demand.close)
        cleanup.callback(self._recorder.close)

        extras = resumed.extras if resumed else None
        if extras:
            self._recorder.between.after_load(extras)
        if extras and "random" in extras:
            _random.restore(extras["random"], state.devices)
        requests = SaveRequests(state, saver, self._recorder, self._save_every, start)
        self._loop = Loop(
            state, self._recorder, requests, self._stop, self._first_step, extras, self._on_step
        )
        cleanup.callback(self._loop.close)
        handlers = Handlers(self._on_order, on_demand.answer)
        console = ConsoleSettings(directory.path, claim, self._snapshots, self._status_listen)
        self._links.open(network, claim.owner, self._limits, handlers, reporter, console)
        cleanup.callback(self._links.close)
        cleanup.enter_context(marking_waits(state, self._links.progress))
        return resumed

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with children_deferred(drop=True), self._cleanup:
            self._cleanup.callback(self._left.set)
            if error is None or _is_clean_exit(error):
                self._finish()
            else:
                self._fail(error)
                # The error may only follow from the stop, as a DataLoader's does when its workers have been
                # killed.
                follows_the_stop = self._signals.received or not self._failed_first
                stopped = self._await_save()
                if follows_the_stop and isinstance(error, Exception):
                    raise stopped from error

    def _finish(self) -> None:
        try:
            self._stop.check()
            require_process_group()
            self._loop.finish()
        except Interrupted:
            pass
        except Exception as error:
            self._fail(error)
            stopped = self._await_save()
            if self._failed_first and isinstance(error, CheckpointError):
                raise
            raise stopped from error
        if not self._stop.finish():
            raise self._await_save()
        self._links.dismiss_controller()
        dist.barrier()  # No rank may leave before every controller expects it to.
        # This comes before the snapshots are dropped, or a restart would find nothing to resume from.
        self._supervision.finished()
        self._recorder.finish()
        if self._state.rank == 0:
            self._incidents.note_finish()
            self._directory.await_console_closed(self._owner)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """Turns a stop that the Guard's own code notices into `Stopped`, once the job is saved."""
        try:
            yield
        except Interrupted:
            raise self._await_save() from None

    def _on_signal(self, number: signal.Signals) -> None:
        cause = signal_cause(self._state.rank, number.name)
        self._supervision.report(Trouble("signalled", cause))
        self._recorder.on_signal(cause)

    def _on_order(self, cause: str, lost: str) -> None:
        self._stop.lost = lost
        self._stop.begin_locally(cause)
        self._stop.ordered.set()

    def _fail(self, error: BaseException) -> None:
        if not self._stop.decided.is_set():
            self._supervision.report_error(error, self._recorder.saved)
        self._failed_first |= self._stop.begin(f"rank {self._state.rank} raised {describe(error)}")

    def _await_save(self) -> Stopped:
        if not self._parked.is_set():
            self._recorder.park()
            self._parked.set()
        self._saved.wait()
        assert self._stopped
        return self._stopped

    def _watch(self) -> None:
        """Saves after a stop. It has its own thread, because the main one may hang or be in a collective."""
        self._stop.decided.wait()
        if self._stop.cause is None:
            return
        cause = self._supervision.await_verdict(self._stop.cause)
        self._parked.wait(PARK_TIMEOUT)
        try:
            step = self._recorder.save_after_stop()
            outcome = "nothing new is saved" if step is None else f"step {step} is saved"
        except Exception as error:
            step, outcome = None, f"nothing new is saved ({describe(error)})"
        self._stop.ordered.wait(ORDER_TIMEOUT)
        lost = f"; lost ranks: {self._stop.lost}" if self._stop.lost else ""
        if cause == OWNER_STOP:
            self._stopped = Stopped(f"{outcome}{lost}; {cause}", step, 0)
        else:
            self._stopped = Stopped(f"{outcome}{lost}; the first sign of trouble: {cause}", step)
        log.warning("rank %d stops: %s", self._state.rank, self._stopped)
        self._links.after_stop(is_saved=self._snapshots and step is not None)
        self._saved.set()
        if not self._left.wait(UNWIND_TIMEOUT):
            # A main thread that hangs, or waits in a collective, cannot be interrupted.
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            os._exit(self._stopped.status)

    def _require_block(self, method: str, *, may_be_in_update: bool = False) -> None:
        if not self._entered or self._left.is_set():
            raise StateError(f"{method}() belongs inside the Guard's `with` block")
        _require_main_thread(f"{method}() must be called")
        if self._in_update and not may_be_in_update:
            raise StateError(f"{method}() cannot be called inside an update")


def _newest(rank: snapshot.Rank) -> snapshot.Generation | None:
    """Returns the newest usable snapshot, if any. It is a collective, and all ranks get the same answer."""
    try:
        return rank.newest()
    except snapshot.LostError as error:
        if rank.rank == 0:
            log.warning("the snapshot is not used: %s", error)
        return None


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def _require_main_thread(what: str) -> None:
    if threading.current_thread() is not threading.main_thread():
        raise StateError(f"{what} on the main thread, which alone can handle signals")
