"""An executor's calls that have not been sent, and how many of them go into one task."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from ._code import Snapshot
from ._host.formats import Call

#: A task takes some tens of milliseconds to start and to collect, which is little beside this.
TASK_SECONDS = 0.4
MOST_CALLS = 2000
_SECONDS_WORTH_SHARING = 0.05
_MOST_BYTES = 16 << 20
_MOST_BLOBS = 64


class CallFuture(Future[Any]):
    """A future that can still be cancelled while its task waits in the service."""

    def __init__(self) -> None:
        super().__init__()
        #: Takes the call back from the service, and says whether that was in time.
        self.withdraw: Callable[[], bool] = lambda: True
        self._has_told_waiters = False

    def cancel(self) -> bool:
        if not (self.done() or self.running() or self.withdraw()):
            return False
        is_cancelled = super().cancel()
        if is_cancelled:
            # `wait` and `as_completed` hear of a cancel only by this.
            self.begin()
        return is_cancelled

    def begin(self) -> bool:
        """As `set_running_or_notify_cancel`, but it may be called again."""
        with self._condition:
            if not self._has_told_waiters:
                self._has_told_waiters = True
                self.set_running_or_notify_cancel()
            return not self.cancelled()


@dataclass(eq=False)
class OpenCall:
    """A call that has no outcome yet."""

    future: CallFuture
    call: Call
    code: Snapshot
    #: Their paths in the spool.
    blobs: Sequence[str]
    #: Calls with the same key are taken to take about as long.
    function_key: Hashable
    #: It gets a task of its own.
    is_alone: bool
    #: If its result may be reused, the name of its task.
    lasting_name: str | None = None


class Backlog:
    def __init__(self) -> None:
        self._calls: deque[OpenCall] = deque()
        self._seconds: dict[Hashable, float] = {}

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, call: OpenCall) -> None:
        self._calls.append(call)

    def put_back(self, calls: Sequence[OpenCall]) -> None:
        self._calls.extendleft(reversed(calls))

    def take_all(self) -> list[OpenCall]:
        calls = list(self._calls)
        self._calls.clear()
        return calls

    def futures(self) -> list[CallFuture]:
        return [call.future for call in self._calls]

    def seconds_of(self, function_key: Hashable) -> float:
        """How long such a call takes. One that is not known counts as filling a task."""
        return self._seconds.get(function_key, TASK_SECONDS)

    def note_times(self, times: Iterable[tuple[Hashable, float]]) -> None:
        """Takes the times of one task's calls. An estimate rises at once, and falls by up to 16 times for each task."""
        by_function: dict[Hashable, list[float]] = {}
        for key, seconds in times:
            by_function.setdefault(key, []).append(seconds)
        for key, measured in by_function.items():
            self._seconds[key] = max(sum(measured) / len(measured), min(self.seconds_of(key), TASK_SECONDS) / 16, 1e-6)

    def take_batch(self, slots: int) -> list[OpenCall]:
        """The next calls that make one task. It leaves other slots their share of what is there."""
        share = math.ceil(len(self._calls) / slots)
        batch = [self._calls.popleft()]
        seconds = self.seconds_of(batch[0].function_key)
        size = 0
        blobs = set(batch[0].blobs)
        while self._calls and len(batch) < MOST_CALLS and not batch[0].is_alone:
            call = self._calls[0]
            seconds += self.seconds_of(call.function_key)
            size += sum(map(len, call.call.pieces))
            blobs.update(call.blobs)
            is_full = seconds > TASK_SECONDS or size > _MOST_BYTES or len(blobs) > len(batch[0].blobs) + _MOST_BLOBS
            has_share = len(batch) >= share and seconds > _SECONDS_WORTH_SHARING
            if is_full or has_share or call.is_alone or call.code.digest != batch[0].code.digest:
                break
            batch.append(self._calls.popleft())
        return batch
