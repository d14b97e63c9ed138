"""A back end for joblib. Importing this module registers it as `gleaner`.

with joblib.parallel_config(backend="gleaner", hosts=["ws1", "ws2"]):
    GridSearchCV(model, grid, n_jobs=-1).fit(X, y)
"""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Unpack

import joblib
from joblib.parallel import ParallelBackendBase

from ._backlog import MOST_CALLS, TASK_SECONDS
from ._executor import Executor, key_of
from ._options import Options

__all__ = ["GleanerBackend"]


class GleanerBackend(ParallelBackendBase):  # type: ignore[misc]
    """It takes the options of `gleaner.Executor`. `n_jobs=-1`, which is the default, stands for all slots."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self, nesting_level: int | None = None, inner_max_num_threads: None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        # One executor serves every `Parallel`, so that its interpreters stay warm from one to the next.
        self._executor = Executor(**options)
        self._latest_function: Hashable = None
        self._jobs = 1

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # With 1, joblib would make the calls in this process.
        return max(self._executor._count_slots() + 1 + (n_jobs or -1), 2)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **ignored: Any) -> int:
        self.parallel = parallel
        self._jobs = self.effective_n_jobs(n_jobs)
        self._executor._dispatcher.most_tasks = None if n_jobs in (None, -1) else self._jobs
        return self._jobs

    def compute_batch_size(self) -> int:
        """joblib hands over only two batches for each job at a time, so each has to hold enough to fill a task."""
        dispatcher = self._executor._dispatcher
        for_a_task = max(min(int(TASK_SECONDS / dispatcher.seconds_of(self._latest_function)), MOST_CALLS), 1)
        # Hosts that join later bring more slots than joblib has been told of.
        return for_a_task * math.ceil((dispatcher.most_tasks or dispatcher.slots or 1) / self._jobs)

    def submit(self, func: Any, callback: Callable[[Future[list[Any]]], object] | None = None) -> Future[list[Any]]:
        """`func` is a batch. Its calls are submitted one by one, so that the arguments they share travel once."""
        futures = []
        for function, args, kwargs in func.items:
            self._latest_function = key_of(function)
            futures.append(self._executor._submit(_call_alone, (function, *args), kwargs, self._latest_function))
        batch = _gather(futures)
        if callback:
            batch.add_done_callback(callback)
        return batch

    def retrieve_result_callback(self, out: Future[list[Any]]) -> list[Any]:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._executor.abort()


def _gather(futures: Sequence[Future[Any]]) -> Future[list[Any]]:
    """A future of all the values, or of the first exception."""
    gathered: Future[list[Any]] = Future()
    lock = threading.Lock()
    left = len(futures)

    def note(future: Future[Any]) -> None:
        nonlocal left
        error = CancelledError() if future.cancelled() else future.exception()
        with lock:
            if left == 0:
                return
            left = 0 if error is not None else left - 1
            if left > 0:
                return
        if error is not None:
            gathered.set_exception(error)
        else:
            gathered.set_result([future.result() for future in futures])

    for future in futures:
        future.add_done_callback(note)
    return gathered


def _make_call_alone() -> Callable[..., Any]:
    """Hosts do not have this module, and a function that is local to another is sent by value."""

    def call_alone(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A nested `Parallel` would otherwise take all of a host's CPUs from one slot.
        with joblib.parallel_config(backend="sequential"):
            return function(*args, **kwargs)

    return call_alone


_call_alone = _make_call_alone()

joblib.register_parallel_backend("gleaner", GleanerBackend)
