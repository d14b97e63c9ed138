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
    """A future that can still be cancelled while its task waits in the service.

    `drop` and `begin` exclude each other, and whichever comes first decides whether the call gets an outcome.
    """

    def __init__(self) -> None:
        super().__init__()
        self._withdraw: Callable[[], object] | None = None
        self._is_dropped = False
        self._has_told_waiters = False

    def cancel(self) -> bool:
        with self._condition:
            withdraw = None if self._is_dropped or self._has_told_waiters else self._withdraw
            if withdraw is None:
                self.drop()
        try:
            if withdraw:
                withdraw()
        finally:
            if self._is_dropped:
                super().cancel()
                # `wait` and `as_completed` hear of a cancel only by this.
                self._tell_waiters()
        return self._is_dropped

    def drop(self) -> bool:
        """Says whether the call is given up, which it is unless it has begun."""
        with self._condition:
            self._is_dropped |= not self._has_told_waiters
            return self._is_dropped

    def begin(self) -> bool:
        """Says whether the future is to get an outcome, which it is unless it has been dropped."""
        with self._condition:
            if not self._is_dropped:
                self._tell_waiters()
            return not self._is_dropped

    def hand_over(self, withdraw: Callable[[], object]) -> bool:
        """From now on, `cancel` leaves it to `withdraw` to `drop` the call. False if it has been dropped already."""
        with self._condition:
            self._withdraw = None if self._is_dropped or self._has_told_waiters else withdraw
            return not self._is_dropped

    def _tell_waiters(self) -> None:
        with self._condition:
            # A future that is kept would otherwise keep its call's task in memory.
            self._withdraw = None
            if not self._has_told_waiters:
                self._has_told_waiters = True
                self.set_running_or_notify_cancel()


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
