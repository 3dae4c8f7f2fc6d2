"""Carries out `rankcall stacks`, `save` and `stop`, in the process of a job's first controller."""

from __future__ import annotations

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from .. import Controller, _abi, snapshot
from .._console import Console
from ._blame import blame, collect_stacks
from ._directory import Claim, Directory
from ._ending import ROUND_TIMEOUT, SILENCE_TIMEOUT
from ._errors import CheckpointError, describe
from ._helper_process import HelperProcess
from ._on_demand import SAVE_ACTION

# How long the ranks have to show that they could save.
PROBE_TIMEOUT = 1.0
_PAUSE = 0.02


class ConsoleSettings(NamedTuple):
    directory: Path
    claim: Claim
    snapshots: bool
    status_listen: str | None

    @property
    def keeper(self) -> str | None:
        return self.claim.job if self.snapshots else None


class _Ending(Exception):
    """The attempt is ending, and takes no more commands."""


class Commands:
    """Runs each command on a thread. They take turns, since the controller runs one action at a time."""

    def __init__(self, controller: Controller, settings: ConsoleSettings) -> None:
        self._controller, self._settings = controller, settings
        self.is_stop_due = False  # The owner wants the job to end, and its state has been saved.
        self._turn, self._saving = threading.Lock(), threading.Lock()
        self._has_world = threading.Event()
        self._is_ending = False
        self._console: Console | None = None

    def open_console(self, listen: str) -> None:
        settings = self._settings
        self._console = Console(
            self._controller,
            directory=settings.directory,
            attempt=settings.claim.owner,
            keeper=settings.keeper,
            listen=listen,
            status_listen=settings.status_listen,
        )
        threading.Thread(target=self._serve, args=[self._console], daemon=True).start()

    def close_console(self) -> None:
        if self._console:
            self._console.close()

    def begin(self) -> None:
        """Starts taking commands. Call it once all ranks have joined."""
        self._has_world.set()

    def end(self) -> None:
        """Returns once no command uses the controller, and none will."""
        self._is_ending = True
        with self._turn:
            pass

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Keeps all other threads from using the controller. Yields False if the attempt is ending."""
        with self._turn:
            yield not self._is_ending

    @contextmanager
    def _acting(self) -> Iterator[Controller]:
        with self.turn() as goes_on:
            if not goes_on:
                raise _Ending
            yield self._controller

    def _serve(self, console: Console) -> None:
        self._has_world.wait()
        while command := console.next_command():
            threading.Thread(target=self._run, args=[console, *command], daemon=True).start()

    def _run(self, console: Console, id: int, name: str) -> None:
        command = {"stacks": self._stacks, "save": self._save, "stop": self._stop}[name]
        try:
            console.answer(id, _abi.OUTCOME_DONE, command())
        except Exception as error:
            outcome = _abi.OUTCOME_ENDING if self._is_ending else _abi.OUTCOME_FAILED
            console.answer(id, outcome, str(error) if isinstance(error, CheckpointError) else describe(error))

    def _stacks(self) -> str:
        with self._acting() as controller:
            stacks = collect_stacks(controller)
        _, odd = blame(stacks)
        return f"{odd[:1].upper()}{odd[1:]}.\n\n{stacks}" if odd else str(stacks)

    def _save(self) -> str:
        step = self._write_newest(before_stop=False)
        if step is None:
            raise CheckpointError("there is nothing to save: the job has not recorded a step yet")
        return f"Step {step} is saved."

    def _stop(self) -> str:
        try:
            self._write_newest(before_stop=True)
        except CheckpointError as error:
            raise CheckpointError(f"the job goes on, because its state would be lost: {error}") from error
        self.is_stop_due = True
        return "The job is stopping."

    def _write_newest(self, *, before_stop: bool) -> int | None:
        """Writes the newest state, if possible on a rank, which has the script's own `save` and classes."""
        with self._saving:
            while True:
                with self._acting() as controller:
                    able = controller.call(SAVE_ACTION, timeout=PROBE_TIMEOUT).ranks("ok")
                if not able:
                    return self._write_without_ranks(before_stop)
                answer = self._follow_write(able[0], before_stop)
                if "error" in answer:
                    raise CheckpointError(answer["error"])
                if "step" in answer:
                    step: int | None = answer["step"]
                    return step

    def _follow_write(self, rank: int, before_stop: bool) -> dict[str, Any]:
        """Returns the rank's last answer, which is empty if the rank has fallen silent."""
        request = json.dumps({"id": secrets.token_hex(8), "before_stop": before_stop}).encode()
        heard_at = time.monotonic()
        while time.monotonic() < heard_at + SILENCE_TIMEOUT:
            with self._acting() as controller:
                (entry,) = controller.call(SAVE_ACTION, request, ranks=[rank], timeout=ROUND_TIMEOUT)
            if entry.state == "ok":
                heard_at = time.monotonic()
                answer: dict[str, Any] = json.loads(entry.data)
                if answer:
                    return answer
            time.sleep(_PAUSE)  # Python's locks are not fair, and others may be waiting for a turn.
        return {}

    def _write_without_ranks(self, before_stop: bool) -> int | None:
        path, claim, snapshots, _ = self._settings
        if not snapshots:
            raise CheckpointError("no rank answers, and the job takes no snapshots")
        step: int = snapshot.status(claim.job)["step"]
        if step < 0:
            return None
        arguments = {"job": claim.job, "directory": path, "history": claim.history, "is_trial": before_stop}
        HelperProcess("writer", arguments).wait()
        checkpoints = Directory(path, None).checkpoints()
        if written := [each.step for each in checkpoints if each.step >= step and not each.provisional]:
            return written[-1]
        raise CheckpointError(
            f"no rank answers, and step {step} could not be written without one. That is so if the job has a "
            "`save` of its own; any other cause is in the job's log"
        )
