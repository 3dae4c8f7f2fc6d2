"""The training loop's view: resume, bracket each update, and stay alive until the checkpoint is durable."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from types import TracebackType

import torch.distributed as dist

from .. import TLS, ArgumentError, StateError
from ._checkpoints import Checkpoints, Load, Save
from ._errors import EXIT_STATUS, Stopped, describe
from ._links import Links, Settings
from ._log import log
from ._replica import Replica
from ._rescue import Condition, Order
from ._signals import StopSignals, children_deferred
from ._state import State, Stateful
from ._world import gather, require_process_group

# How long after a rescue the main thread has to leave the `with` block, before the process exits without it.
UNWIND_TIMEOUT = 3.0


class Guard:
    """Saves a data-parallel job when a rank dies, fails or stalls, or is told to stop, and resumes it there.

        with Guard("checkpoints", {"model": model, "optimizer": optimizer}) as guard:
            for batch in batches_from(guard.step):
                model(batch).backward()
                with guard.update():
                    optimizer.step()

    Every rank enters and leaves the block, on its main thread; both are collectives. Entering loads the
    newest checkpoint. After a rescue the block ends in `Stopped`, or in the exception that caused it.

    directory          Where checkpoints go. Every rank must see the same one.
    state              Objects with `state_dict` and `load_state_dict`, by name.
    stall_limit        Seconds without a step after which the job is saved and stopped. None is for ever.
    save, load         In place of `torch.save(checkpoint, path)` and `torch.load(path)`.
    save_timeout       Seconds after which another rank takes over from a writer.
    signals            Those that save and stop the job.
    host               This machine's address, should a controller run on it.
    tls, insecure      As for `rankcall.Controller`. A job on several machines needs one of them.
    heartbeat_timeout  Seconds after which a silent rank is lost.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        state: Mapping[str, Stateful],
        *,
        stall_limit: float | None = None,
        save: Save | None = None,
        load: Load | None = None,
        save_timeout: float = 600.0,
        signals: Iterable[int] = (signal.SIGTERM, signal.SIGINT),
        host: str | None = None,
        tls: TLS | str | None = None,
        insecure: bool = False,
        heartbeat_timeout: float | None = None,
    ) -> None:
        _check_type("directory", directory, (str, os.PathLike), "a path")
        _check_type("host", host, (str, type(None)), "a str")
        _check_type("tls", tls, (TLS, str, type(None)), "a rankcall.TLS or a str")
        _check_type("insecure", insecure, (bool,), "a bool")
        _check_seconds("save_timeout", save_timeout)
        for name, seconds in ("stall_limit", stall_limit), ("heartbeat_timeout", heartbeat_timeout):
            if seconds is not None:
                _check_seconds(name, seconds)
        for name, function in ("save", save), ("load", load):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable, not {type(function).__name__}")
        self._signals = StopSignals(_check_signals(signals), self._on_signal)
        self._state = State(state)
        self._checkpoints = Checkpoints(directory, save, load)
        self._settings = Settings(host, tls, insecure, heartbeat_timeout, stall_limit)
        self._save_timeout = save_timeout
        self._links = Links()
        self._entered = False
        self._failed_first = False  # An exception here, and nothing earlier, stopped this rank.
        self._left = threading.Event()
        self._stopped: Stopped | None = None
        self._rescued = threading.Event()

    @property
    def step(self) -> int:
        """How many steps are complete, those before a resume included."""
        if not self._entered:
            raise StateError("a Guard has no step before its `with` block")
        return self._replica.status.step

    @contextmanager
    def update(self) -> Iterator[None]:
        """Brackets all that changes the state in one step, and counts the step. A rank whose update ends in
        an exception is never saved, and stops the job."""
        self._require_block("update")
        self._state.await_devices()
        with children_deferred():
            if not self._replica.begin_update():
                raise self._await_rescue()
            try:
                yield
                self._state.mark()
                self._state.await_devices()
            except BaseException as error:
                self._fail(error)
                raise
            self._replica.finish_update()
        self._links.set_progress(self.step)
        if self._rank == 0 and self.step == self._first_step + 1:  # Only now has the optimiser its state.
            self._checkpoints.warn_if_unserializable(self._state.outline())
            self._checkpoints.warn_if_too_large(self._state.size())

    def save(self) -> None:
        """Has rank 0 write the state as it is now, against the death of all ranks. Others do nothing."""
        self._require_block("save")
        if self._rank == 0 and self._replica.status.condition is not Condition.TORN:
            self._checkpoints.write(self.step, self._world_size, self._state.live(), anew=True)

    def __enter__(self) -> Guard:
        if self._entered or StopSignals.active:
            raise StateError("a Guard can be entered only once, and not inside another")
        _require_main_thread("a Guard must be entered")
        require_process_group()
        self._rank, self._world_size = dist.get_rank(), dist.get_world_size()
        self._first_step = self._resume()
        self._state.mark()
        self._replica = Replica(self._rank, self._first_step, self._write, self._save_timeout)
        self._links.open(
            self._settings, lambda order: self._replica.handle_order(Order.decode(order)).encode()
        )
        self._links.set_progress(self._first_step)
        self._signals.install()
        threading.Thread(target=self._watch, name="rankcall-guard", daemon=True).start()
        self._entered = True
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with children_deferred(drop=True), ExitStack() as cleanup:
            cleanup.callback(self._signals.restore)
            cleanup.callback(self._links.close)
            cleanup.callback(self._left.set)
            if error is None or _is_clean_exit(error):
                self._finish()
            else:
                self._fail(error)
                # Such as a DataLoader's complaint that its workers are gone.
                follows_the_stop = self._signals.received or not self._failed_first
                stopped = self._await_rescue()
                if follows_the_stop and isinstance(error, Exception):
                    raise stopped from error

    def _resume(self) -> int:
        def newest() -> int:
            self._checkpoints.prepare()
            return max(self._checkpoints.steps(), default=-1)

        def restore() -> None:
            path, checkpoint = self._checkpoints.path(step), self._checkpoints.read(step)
            self._state.restore(checkpoint["state"], path)
            log.info("rank %d resumes from %s", self._rank, path)
            if self._rank == 0 and checkpoint["world_size"] != self._world_size:
                log.warning("%s is of %d ranks, so the resume is not exact", path, checkpoint["world_size"])

        step = max(gather(newest))
        if step >= 0:
            gather(restore)
        return max(step, 0)

    def _write(self, step: int) -> None:
        self._checkpoints.write(step, self._world_size, self._state.capture())

    def _finish(self) -> None:
        if self._replica.cause is None:
            try:
                require_process_group()
                dist.barrier()  # Until all have finished, this rank may be needed to save the last step.
            except Exception as error:
                self._fail(error)
        if not self._replica.retire():
            raise self._await_rescue()
        self._links.dismiss_controller()
        dist.barrier()  # No rank may leave before every controller expects it to.

    def _on_signal(self, number: signal.Signals) -> None:
        self._stop(f"rank {self._rank} got {number.name}")

    def _fail(self, error: BaseException) -> None:
        self._replica.abandon_update()
        self._failed_first |= self._stop(f"rank {self._rank} raised {describe(error)}")

    def _stop(self, cause: str) -> bool:
        if first := self._replica.stop(cause):
            self._links.raise_fault(cause)
        return first

    def _await_rescue(self) -> Stopped:
        self._rescued.wait()
        assert self._stopped
        return self._stopped

    def _watch(self) -> None:
        outcome = self._replica.await_outcome()
        if outcome is None:
            return
        self._stopped = Stopped(
            f"{outcome.text}; the first sign of trouble: {self._replica.cause}", outcome.step
        )
        log.warning("rank %d stops: %s", self._rank, self._stopped)
        self._rescued.set()
        if not self._left.wait(UNWIND_TIMEOUT):
            # Nothing frees a thread that hangs, or waits in a collective.
            for stream in sys.stdout, sys.stderr:
                with suppress(Exception):
                    stream.flush()
            os._exit(EXIT_STATUS)

    def _require_block(self, method: str) -> None:
        if not self._entered or self._left.is_set():
            raise StateError(f"{method}() belongs inside the Guard's `with` block")
        _require_main_thread(f"{method}() must be called")
        if self._replica.status.condition is Condition.UPDATING:
            raise StateError(f"{method}() cannot be called inside an update")


def _is_clean_exit(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def _require_main_thread(what: str) -> None:
    if threading.current_thread() is not threading.main_thread():
        raise StateError(f"{what} on the main thread, which alone can handle signals")


def _check_type(name: str, value: object, kinds: tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, kinds):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def _check_seconds(name: str, value: float) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds, not {type(value).__name__}")
    if not 0 < value < threading.TIMEOUT_MAX:
        raise ArgumentError(f"{name} must be a positive and finite number of seconds, not {value}")


def _check_signals(numbers: Iterable[int]) -> list[signal.Signals]:
    _check_type("signals", numbers, (Iterable,), "a collection of signals")
    usable = set(signal.Signals) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
    checked = []
    for number in numbers:
        _check_type("a signal", number, (int,), "a number")
        if number not in usable:
            raise ArgumentError(f"signal {number} cannot be used to stop a job")
        checked.append(signal.Signals(number))
    return checked
