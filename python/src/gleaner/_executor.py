"""`Executor`, which takes calls and leaves the rest to a `Dispatcher`."""

import atexit
import concurrent.futures
import functools
import secrets
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, Unpack

from . import _options
from ._backlog import CallFuture, OpenCall
from ._calls import AUTO, CallTasks, lasting_name
from ._code import Snapshot, take_snapshot
from ._dispatcher import Dispatcher
from ._options import Options
from ._packing import pack
from ._spool import SPOOL_NAME, Spool
from ._transport import connect

_P = ParamSpec("_P")
_T = TypeVar("_T")

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Executor(concurrent.futures.Executor):
    """Makes calls on the spare cycles of `hosts`, or else of the pool.

    `max_workers` is the most calls that run at once, which is by default one for each slot.
    """

    def __init__(self, max_workers: int | None = None, **options: Unpack[Options]) -> None:
        if max_workers is not None and (not isinstance(max_workers, int) or max_workers < 1):
            raise ValueError(f"max_workers has to be 1 or more, and not {max_workers!r}; hosts are given as hosts=…")
        self._options = _options.given(options, Options)
        self._own_folder = self._options["folder"]
        transport = connect(self._options.get("server"), self._options.get("ssh_config"))
        self._spool, scratch = _spool_for(self._options)
        self._options["folder"] = self._spool.folder
        tasks = CallTasks(self._spool, self._options, is_executor=True)
        self._dispatcher = Dispatcher(transport, tasks, self._options, max_workers)
        _dispatchers.add(self._dispatcher)
        self._clean_up = weakref.finalize(self, self._dispatcher.when_idle, functools.partial(_remove, scratch))
        self._lock = threading.RLock()
        self._is_shut_down = False
        self._imports: frozenset[str] = frozenset()
        self._code: Snapshot | None = None

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> concurrent.futures.Future[_T]:
        """The function, its arguments and the caller's own modules are taken as they are at this moment."""
        return self._submit(fn, args, kwargs, key_of(fn))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            self._dispatcher.cancel_waiting()
        self._clean_up()
        if wait:
            self._dispatcher.join()

    def abort(self) -> None:
        """Ends all calls, also those that are running. Their futures are cancelled, or else raise `CallError`."""
        self._dispatcher.abort()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # Ctrl-C ends the calls of a process pool, and these would not hear of it.
        if isinstance(error, KeyboardInterrupt):
            self.abort()
        try:
            self.shutdown()
        except KeyboardInterrupt:
            self.abort()
            raise

    def _submit(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], function_key: Hashable
    ) -> CallFuture:
        future = CallFuture()
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            try:
                packed = pack(function, args, kwargs)
                code = self._code_for(packed.imports)
                blobs = self._dispatcher.hold_blobs(packed.blobs)
            except Exception as error:
                future.begin()
                future.set_exception(error)
                return future
            # A timeout is for one call, and a result can be reused only if it has a task of its own.
            is_alone = "timeout" in self._options or bool(self._options.get("reuse"))
            call = OpenCall(future, packed.call, code, blobs, function_key, is_alone)
            if self._options.get("reuse"):
                call.lasting_name = lasting_name(packed.digest(), code, self._options)
            self._dispatcher.add(call)
        return future

    def _count_slots(self) -> int:
        """Hosts say how many slots they have when a sweep reaches them, so the first answer takes an empty call."""
        if self._dispatcher.slots is None:
            self.submit(int).result()
        return self._dispatcher.slots or 1

    def _code_for(self, imports: frozenset[str]) -> Snapshot:
        """Calls can share a task only if they have the same code, so each gets that of those before it too.

        That would make a call's result depend on the calls before it, so it is not done where results are reused.
        """
        wanted = imports if self._options.get("reuse") else imports | self._imports
        if self._code is None or wanted != self._imports or not self._code.is_current():
            self._code = take_snapshot(wanted, self._own_folder)
            self._imports = wanted
        return self._code


def key_of(function: Callable[..., Any]) -> Hashable:
    """What calls of one function have in common, even if each has a closure of its own."""
    while isinstance(function, functools.partial):
        function = function.func
    code: Any = getattr(function, "__code__", type(function))
    return code, str(getattr(function, "__qualname__", ""))


def _spool_for(options: Mapping[str, Any]) -> tuple[Spool, Path | None]:
    """Gives the spool, and the folder that is to be removed with the executor."""
    folder = options["folder"]
    if options.get("reuse"):
        return Spool(folder), None
    has_files = any(options.get(name) for name in ("inputs", "project", "in_place"))
    if has_files or options.get("environment", AUTO) != AUTO:
        spool = Spool(folder, f"{SPOOL_NAME}/executor-{secrets.token_hex(8)}")
        return spool, folder / spool.path()
    temporary = Path(tempfile.mkdtemp(prefix="gleaner-executor-")).resolve()
    return Spool(temporary), temporary


def _remove(scratch: Path | None) -> None:
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


@atexit.register
def _abort_all() -> None:
    """Python has waited for all calls by now, unless Ctrl-C has cut that short."""
    for dispatcher in list(_dispatchers):
        dispatcher.abort()
