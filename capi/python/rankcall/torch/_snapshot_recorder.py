"""Takes a snapshot at each boundary, and writes those that are wanted in the background."""

from __future__ import annotations

import ctypes
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import torch.distributed as dist

from .. import Error, StateError, Timeout, snapshot
from . import _devices
from ._errors import CheckpointError, Interrupted
from ._finite import Finite
from ._job import Job
from ._log import log
from ._pieces import EXTRAS, FIRST_TENSOR, Declarer, Snapshot, write_bytes
from ._recorder import Recorder
from ._saver import Saver
from ._state import Capture, State
from ._stop import Stop
from ._tree import as_bytes, is_plain

_T = TypeVar("_T")

_SLICE = 0.05  # How often a wait checks whether the job has stopped.
# How long a rank that has stopped waits for the others to commit its last step.
COMMIT_TIMEOUT = 2.0
KEEPER_TIMEOUT = 20.0
# A rank that has waited this long for the others to leave their loops ends the recording. They may have more
# steps than it had, and be waiting for its part of a snapshot.
UNEVEN_TIMEOUT = 5.0


class _Copy(NamedTuple):
    """The part of a tensor that this rank copies."""

    key: str
    span: snapshot.Span
    data: Any  # Flat bytes, or else the whole tensor.


class _Draft(NamedTuple):
    step: int
    capture: Capture
    spans: snapshot.Spans
    after_update: bool
    late_copies: list[_Copy]  # Those that are on their way from a device.
    transfers: list[_devices.Transfer]


class SnapshotRecorder(Recorder):
    def __init__(
        self,
        rank: snapshot.Rank,
        keeper: str,
        state: State,
        saver: Saver,
        job: Job,
        stop: Stop,
        finite: Finite,
    ) -> None:
        super().__init__(state, saver, job, stop, finite)
        self._rank, self._keeper = rank, keeper
        self._declarer = Declarer(self._job, rank.world_size)
        self._draft: _Draft | None = None
        self._committed: int | None = None  # The last step that this rank has committed.
        self._others_finished = False
        self._extras_room = 0
        self._faults: list[str] = []  # The keys of the draft's tensors that are not finite.
        self._warned = False
        self._transfers: dict[Any, _devices.Transfer] = {}
        self._hooks = [
            optimizer.register_step_pre_hook(self._hold_back_optimizer)
            for optimizer in state.model.hookable_optimizers()
            if self._state.devices
        ]
        self._writer: threading.Thread | None = None
        self._writing = -1
        self._write_error: Exception | None = None
        self._is_saving_on_demand = False

    # ---- Recording ----

    def mark(self, step: int, *, force: bool, after_update: bool) -> None:
        self.confirm()
        self._raise_write_error()
        with self._stop_without_keeper():
            if self._others_finished or not self._begin(step, force):
                return
            try:
                self._fill(step, force, after_update)
            except BaseException:
                self._abort()
                raise
        # After an all-reduce that was aborted, a device goes on with partial sums, and only the next
        # collective fails. So there too a snapshot counts only once the next step has got to its update.
        if not (after_update or self._state.on_devices):
            self.confirm()

    def _begin(self, step: int, force: bool) -> bool:
        try:
            return self._wait(lambda: self._rank.begin(step, force=force, timeout=_SLICE))
        except snapshot.RunEnded as error:
            if not str(error).endswith("has finished"):
                raise
            self._others_finished = True
            return False

    @contextmanager
    def _stop_without_keeper(self) -> Iterator[None]:
        """Stops the job in the same way, whichever call finds that its keeper or its run has ended."""
        try:
            yield
        except (snapshot.RunEnded, snapshot.NoKeeper) as error:
            self._stop.begin(str(error))
            raise Interrupted from error

    def _wait(self, attempt: Callable[[], _T]) -> _T:
        while True:
            try:
                return attempt()
            except Timeout:
                self._stop.check()

    def _fill(self, step: int, force: bool, after_update: bool) -> None:
        if self._state.on_devices:
            self._stop.check()
        capture = self._state.capture_to_store(is_written=force)
        trees = capture.pickled_trees()
        self._extras_room = self._extras_room or 1024 + len(trees)  # `Between` mostly adds parts of them.
        room = len(pickle.dumps(capture.extras)) + (self._extras_room if after_update else 0)
        pieces, small = self._declarer.declare(capture, trees, room)
        spans = self._reserve(pieces)
        self._draft = draft = _Draft(step, capture, spans, after_update, [], [])
        for position, data in enumerate(small):
            write_bytes(spans[position], data)
        if after_update:
            self.between.after_update(capture, step)
        self._faults = []
        on_devices: dict[Any, list[_Copy]] = {}
        for position, (key, tensor) in enumerate(capture.tensors.items(), FIRST_TENSOR):
            span = spans[position]
            if not span.size:
                continue
            is_on_host = _devices.is_on_host(tensor)
            # Most tensors are small, and to make a view of one takes longer than to copy it.
            if is_on_host and span.size == tensor.nbytes and is_plain(tensor):
                data = tensor
            else:
                data = as_bytes(tensor)[span.offset : span.offset + span.size]
            if is_on_host:
                self._store(capture, _Copy(key, span, data))
            else:
                # What is not trained may change in the forward pass, which the transfer overlaps.
                data = data if capture.items[key].trained else data.clone()
                on_devices.setdefault(tensor.device, []).append(_Copy(key, span, data))
        for device, copies in on_devices.items():
            if device not in self._transfers:
                self._transfers[device] = _devices.Transfer(device)
            draft.transfers.append(self._transfers[device])
            arriving = self._transfers[device].start([each.data for each in copies])
            draft.late_copies.extend(each._replace(data=data) for each, data in zip(copies, arriving))

    def _reserve(self, pieces: list[snapshot.Piece]) -> snapshot.Spans:
        try:
            return self._wait(lambda: self._rank.reserve(pieces, timeout=_SLICE))
        except snapshot.NoMemory as error:
            raise snapshot.NoMemory(f"{error}; Guard(..., snapshots=False) does without them") from error

    def require_room(self, step: int, start: Capture) -> None:
        """Raises NoMemory unless the empty keepers have room for two generations. All ranks call it."""
        growth = self._state.model.expected_growth()
        self._rank.begin(step, force=True)
        try:
            sizes = {
                key: 2 * each.nbytes * (1 + growth.get(each.data_ptr(), 0))
                for key, each in start.tensors.items()
            }
            self._reserve(self._declarer.tensor_pieces(start, sizes))
        finally:
            self._abort()

    def _store(self, capture: Capture, copy: _Copy) -> None:
        ctypes.memmove(copy.span.address, copy.data.data_ptr(), copy.span.size)
        dtype = capture.tensors[copy.key].dtype
        if capture.items[copy.key].trained and not self._finite.holds(
            copy.key, dtype, copy.data, copy.span.offset
        ):
            self._faults.append(copy.key)

    def _hold_back_optimizer(self, *_: object) -> None:
        if self._draft and self._stop.cause is None:
            for transfer in self._draft.transfers:
                transfer.hold_back()

    def confirm(self) -> None:
        if not (draft := self._draft):
            return
        try:
            why_invalid = self._complete(draft)
        except BaseException:
            self._abort()
            raise
        if why_invalid or self._faults:
            self._abort()
        else:
            self._draft = None
            self._commit(draft.step)
        if self._faults and not self._warned:
            log.warning(
                "step %d is not recorded, because %s has a NaN or an infinity", draft.step, self._faults[0]
            )
        self._warned = bool(self._faults)
        self._count_unrecorded(why_invalid)

    def _complete(self, draft: _Draft) -> str | None:
        """Returns why the draft must be given up, if it must."""
        if not all([transfer.finish(self._stop.check) for transfer in draft.transfers]):
            return "parameters change while they are copied from the device: change them inside update()"
        for copy in draft.late_copies:
            self._store(draft.capture, copy)
        extras = draft.capture.extras
        if draft.after_update:
            if isinstance(found := self.between.before_update(), str):
                return self._changed(found)
            extras.update(found)
        data, span = pickle.dumps(extras), draft.spans[EXTRAS]
        if len(data) > span.size > 0:
            self._extras_room += 2 * (len(data) - span.size)
            return "the state of a scheduler keeps growing between updates"
        write_bytes(span, data)
        return None

    def _commit(self, step: int) -> None:
        with self._stop_without_keeper():
            self._rank.commit()
        self._committed = step
        under_way = self._writing if self._writer and self._writer.is_alive() else -1
        is_wanted = self.is_due() and any(under_way < each <= step for each in self.wanted)
        if is_wanted and self._stop.cause is None:
            self._write_last_commit()

    def _abort(self) -> None:
        self._draft = None
        with suppress(Error):
            self._rank.abort()

    # ---- Writing ----

    def _write_last_commit(self) -> None:
        self._await_writer()
        # If another rank has given the step up, the next one is taken.
        with self._stop_without_keeper(), suppress(StateError):
            self.write_behind(self._rank.hold())

    def write_behind(self, generation: snapshot.Generation) -> None:
        """Writes a generation on another thread, and closes it."""

        def write() -> None:
            with generation:
                try:
                    with suppress(StateError):
                        self._write(generation)
                except Exception as error:
                    self._write_error = error

        self._writing = generation.step
        self._writer = threading.Thread(target=write, name="rankcall-write", daemon=True)
        self._writer.start()

    def _write(self, generation: snapshot.Generation) -> None:
        self._saver.write(Snapshot(generation), Job.of(generation), self._rank.rank)
        self.saved = max(self.saved, generation.step)

    def _await_writer(self) -> None:
        with ExitStack() as phase:
            is_in_phase = False
            while self._writer and self._writer.is_alive():
                self._stop.check()
                if self._is_saving_on_demand and not is_in_phase:  # The writer has to wait for that.
                    phase.enter_context(self.save_phase())
                    is_in_phase = True
                self._writer.join(_SLICE)
        self._raise_write_error()

    def _raise_write_error(self) -> None:
        if error := self._write_error:
            self._write_error = None
            if isinstance(error, CheckpointError):
                raise error
            raise CheckpointError(str(error)) from error

    def save_now(self, step: int) -> None:
        self._await_writer()
        if self._committed == step > self.saved:
            self._write_last_commit()
            self._await_writer()

    # ---- Ending ----

    def on_signal(self, cause: str) -> None:
        self._stop.begin(cause)

    def park(self) -> None:
        self._abort()
        with suppress(Error), self._rank.hold(COMMIT_TIMEOUT) as generation:
            generation.wait(COMMIT_TIMEOUT)

    def save_after_stop(self) -> int | None:
        return self._write_newest(is_trial=False)

    def save_on_demand(self, before_stop: bool) -> int | None:
        self._is_saving_on_demand = True
        try:
            return self._write_newest(is_trial=before_stop)
        finally:
            self._is_saving_on_demand = False

    def _write_newest(self, *, is_trial: bool) -> int | None:
        generation = snapshot.newest(self._keeper, timeout=KEEPER_TIMEOUT)
        if generation is None:
            return None
        with generation:
            self._saver.write(Snapshot(generation), Job.of(generation), self._rank.rank, is_trial=is_trial)
            return generation.step

    def leave_loop(self) -> None:
        self._abort()
        self._await_writer()
        barrier, began = dist.barrier(async_op=True), time.monotonic()
        while not barrier.is_completed() and time.monotonic() < began + UNEVEN_TIMEOUT:
            self._stop.check()
            time.sleep(0.002)
        if not barrier.is_completed():
            with suppress(Error):
                self._rank.finish(timeout=_SLICE)
        barrier.wait()

    def finish(self) -> None:
        # A failure here does not affect the job's results, and keepers that are not told end by themselves.
        with suppress(Error):
            self._rank.finish(timeout=KEEPER_TIMEOUT)

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
