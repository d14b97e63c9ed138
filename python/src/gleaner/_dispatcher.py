"""The thread behind an executor. It sends calls to the service as tasks, and gives futures their outcomes.

It keeps a few tasks for each slot in the service, and adds to one sweep for as long as that is live. The other
calls wait here, so that those which prove to be short can share a task, and little is left if this process is killed.
"""

import contextlib
import itertools
import secrets
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import InvalidStateError
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from . import _options
from ._backlog import Backlog, CallFuture, OpenCall
from ._binary import Document
from ._calls import CallTasks, value_of
from ._host.formats import HOST_DOES_NOT_MATCH, RETURNED, read_outcomes
from ._refusals import Refusals
from ._transport import OVER, Transport
from .errors import CallError, ServiceError

#: The service looks at all of a sweep's tasks for each addition, and their files stay until it is over.
_MOST_ADDITIONS = 32
_LONGEST_PAUSE = 0.5
_SLOTS_AT_FIRST = 2
_BLOB_BYTES_FOR_A_TASK = 20 << 20
_MOST_FURTHER_TASKS = 20


@dataclass
class _Task:
    id: str
    calls: list[OpenCall]
    #: `None` until the service has it, and for good if that has refused it.
    sweep: int | None = None
    #: Set once the service has answered either way.
    is_answered: threading.Event = field(default_factory=threading.Event)


@dataclass
class _SentSweep:
    """A sweep that is live, or whose end has not been seen yet."""

    #: Those whose calls are open, by id.
    tasks: dict[str, _Task] = field(default_factory=dict)
    #: The spool's files that it needs until it is over, each as often as it is held.
    files: list[str] = field(default_factory=list)


class Dispatcher:
    """Futures run their callbacks when they are settled, so that never happens while `_changed` is held."""

    def __init__(
        self, transport: Transport, tasks: CallTasks, options: Mapping[str, Any], most_tasks: int | None
    ) -> None:
        self._transport = transport
        self._tasks = tasks
        self._options = options
        self.most_tasks = most_tasks
        self._name = f"{options.get('name', 'executor')}-{secrets.token_hex(3)}"
        self._task_numbers = itertools.count(1)
        self._refusals = Refusals(transport)
        self._generation = 0
        self._additions_left = 0
        self._sweeps: dict[int, _SentSweep] = {}
        #: The pool's slots, as the latest sweep has shown them.
        self.slots: int | None = None
        self._changed = threading.Condition()
        # These are shared with other threads.
        self._backlog = Backlog()
        self._unfinished: set[CallFuture] = set()
        self._holds: Counter[str] = Counter()
        self._latest_blob_bytes = 0
        self._is_aborting = False
        self._thread: threading.Thread | None = None
        self._when_idle: Callable[[], object] | None = None

    # These are for any thread.

    def hold_blobs(self, blobs: Mapping[str, memoryview]) -> list[str]:
        """Writes them to the spool, where they stay until the call that they are `add`ed with is through."""
        with self._changed:
            paths = self._tasks.spool.add_blobs(blobs)
            self._holds.update(paths)
            self._latest_blob_bytes = sum(map(len, blobs.values()))
        return paths

    def add(self, call: OpenCall) -> None:
        with self._changed:
            # The thread would otherwise be woken for each of thousands of calls.
            if not self._backlog:
                self._changed.notify_all()
            self._backlog.add(call)
            self._unfinished.add(call.future)
            if self._thread is None:
                # It is no daemon, so the process waits for its calls before it exits, as with other executors.
                self._thread = threading.Thread(target=self._work, name="gleaner-executor", daemon=False)
                self._thread.start()

    def seconds_of(self, function_key: Hashable) -> float:
        return self._backlog.seconds_of(function_key)

    def cancel_waiting(self) -> None:
        """Cancels the calls that have not begun."""
        with self._changed:
            unsent = self._backlog.futures()
            others = self._unfinished.difference(unsent)
        for future in [*unsent, *others]:
            future.cancel()

    def abort(self) -> None:
        """Has the calls that have begun ended too. Later calls are not affected."""
        with self._changed:
            self._is_aborting = self._thread is not None
            self._changed.notify_all()
            if threading.current_thread() is not self._thread:
                self._changed.wait_for(lambda: not self._is_aborting)

    def join(self) -> None:
        with self._changed:
            if threading.current_thread() is not self._thread:
                self._changed.wait_for(lambda: self._thread is None)

    def when_idle(self, action: Callable[[], object]) -> None:
        """Runs it now, or else once the last call is through."""
        with self._changed:
            if self._thread is None:
                action()
            else:
                self._when_idle = action

    def _withdraw(self, task: _Task) -> None:
        """Cancels a task of one call, unless it has begun."""
        task.is_answered.wait()
        future = task.calls[0].future
        if task.sweep is None or self._transport.tasks(task.sweep, [task.id])[0]["state"] != "waiting":
            future.begin()
        elif future.drop():
            self._cancel(task.sweep, [task.id])

    def _cancel(self, sweep: int, ids: Sequence[str] = ()) -> None:
        try:
            self._transport.cancel(sweep, ids)
        except ServiceError:
            if self._transport.status(sweep)["state"] not in OVER | {"stopping"}:
                raise

    # The rest are for the dispatcher's own thread.

    def _work(self) -> None:
        last_news = time.monotonic()
        while True:
            try:
                if self._is_aborting:
                    self._give_up(CallError("the call was ended, as its executor was aborted"), may_cancel=True)
                has_news = any([self._send(), self._collect()])
            except BaseException as error:
                has_news = True
                self._give_up(error, may_cancel=False)
            if has_news:
                last_news = time.monotonic()
            pause = min((time.monotonic() - last_news) / 10, _LONGEST_PAUSE)
            with self._changed:
                if not self._backlog and not self._sweeps:
                    self._stop()
                    return
                can_send = has_news and self._backlog and self._room() > 0
                if not self._is_aborting and not can_send:
                    self._changed.wait(max(pause, self._transport.poll_seconds))

    def _stop(self) -> None:
        if self._when_idle:
            self._when_idle()
        self._thread = None
        self._is_aborting = False
        self._changed.notify_all()

    def _room(self) -> int:
        """How many more tasks the service is to get now."""
        sent = sum(len(sweep.tasks) for sweep in self._sweeps.values())
        if self.most_tasks:
            return self.most_tasks - sent
        slots = self.slots or _SLOTS_AT_FIRST
        # The service reads all inputs at each submission, so with large arguments there are fewer, of more tasks.
        further = min(1 + self._latest_blob_bytes // _BLOB_BYTES_FOR_A_TASK, _MOST_FURTHER_TASKS)
        return (2 + further) * slots - sent if sent < 2 * slots else 0

    def _send(self) -> bool:
        """Says whether it has sent anything."""
        tasks = self._take_tasks()
        if not tasks:
            return False
        files: list[str] = []
        try:
            number = self._submit(tasks, files)["number"]
        except Exception as error:
            for task in tasks:
                task.is_answered.set()
            self._release(files)
            self._fail([call for task in tasks for call in task.calls], error)
            return True
        sweep = self._sweeps.setdefault(number, _SentSweep())
        sweep.files += files
        for task in tasks:
            sweep.tasks[task.id] = task
            task.sweep = number
            task.is_answered.set()
        return True

    def _take_tasks(self) -> list[_Task]:
        tasks: list[_Task] = []
        open_ids = {task for sweep in self._sweeps.values() for task in sweep.tasks}
        twins: list[OpenCall] = []
        with self._changed:
            slots = min(self.slots or _SLOTS_AT_FIRST, self.most_tasks or sys.maxsize)
            while self._backlog and len(tasks) + len(twins) < self._room():
                batch = self._backlog.take_batch(slots)
                task = _Task(batch[0].lasting_name or f"calls-{next(self._task_numbers)}", batch)
                if task.id in open_ids:
                    # The same call is under way, and this one is to reuse its result.
                    twins += batch
                    continue
                if len(batch) > 1:
                    # One call of several cannot be taken back, so those count as running from here on.
                    task.calls = [call for call in batch if call.future.begin()]
                elif not batch[0].future.hand_over(partial(self._withdraw, task)):
                    task.calls = []
                self._forget(set(batch).difference(task.calls))
                if task.calls:
                    open_ids.add(task.id)
                    tasks.append(task)
            self._backlog.put_back(twins)
        return tasks

    def _submit(self, tasks: Sequence[_Task], files: list[str]) -> Document:
        """It adds the files that it holds for them to `files`."""
        spool = self._tasks.spool
        elements = []
        for task in tasks:
            blobs = {blob for call in task.calls for blob in call.blobs}
            self._hold([*blobs, spool.path("calls", task.id), spool.outcomes(task.id)], files)
            self._drop_failure(task)
            self._tasks.add_calls(task.id, [call.call for call in task.calls])
            element = self._tasks.element(task.id, "executor", task.calls[0].code, blobs)
            element.set("id", task.id)
            elements.append(element)
        if self._additions_left == 0:
            self._generation += 1
            # A task that may be reused can come again, which a sweep that has it would take for no addition.
            self._additions_left = 1 if self._options.get("reuse") else _MOST_ADDITIONS
        self._additions_left -= 1
        name = f"{self._name}-{self._generation}"
        settings = {"name": name, "attended": True, "more_follow": True, "max_fails": 0, "rerun_changed": True}
        submission = _options.submission(self._options, elements, name, **settings)
        self._hold([submission.xml_file], files)
        return self._transport.submit(submission)

    def _hold(self, paths: Sequence[str], files: list[str]) -> None:
        with self._changed:
            self._holds.update(paths)
        files += paths

    def _drop_failure(self, task: _Task) -> None:
        """A task whose call raised has succeeded, but is not to be reused. It runs again if its output is gone."""
        spool = self._tasks.spool
        file = spool.folder / spool.outcomes(task.id)
        if file.exists() and [outcome.kind for outcome in read_outcomes(str(file))[0]] != [RETURNED]:
            file.unlink()

    def _collect(self) -> bool:
        """Says whether any task has ended."""
        has_news = False
        for number, sweep in list(self._sweeps.items()):
            # This is asked first: once a sweep is over, its tasks stay as they are.
            status = self._transport.status(number)
            if slots := sum(host["slots"] for host in status["hosts"]):
                self.slots = max(slots // self._options.get("cpus", 1), 1)
            has_news |= self._collect_tasks(number, sweep)
            if reason := self._transport.why_stranded(status):
                self._cancel(number)
                self._close(number, CallError(reason))
            elif status["state"] in OVER:
                problems = (f"{host['id']}: {host['problem']}" for host in status["hosts"] if host["problem"])
                reason = status["reason"] or f"the sweep {status['name']} has ended without it"
                self._close(number, CallError("\n".join([f"the call was not made: {reason}", *problems])))
        return has_news

    def _collect_tasks(self, number: int, sweep: _SentSweep) -> bool:
        ended = []
        for document in self._transport.tasks(number, list(sweep.tasks)):
            if document["state"] == "running":
                sweep.tasks[document["id"]].calls[0].future.begin()
            elif document["state"] not in ("waiting", "running"):
                ended.append(document)
        if not ended:
            return False
        self._transport.fetch(number)
        printed = self._transport.printed(number, [task["id"] for task in ended if task["attempts"]])
        for document in ended:
            self._refusals.tell_of(number, document)
            self._end_task(sweep.tasks[document["id"]], document, *printed.get(document["id"], ("", "")))
            del sweep.tasks[document["id"]]
        return True

    def _end_task(self, task: _Task, document: Document, stdout: str, stderr: str) -> None:
        attempt = document["attempts"][-1] if document["attempts"] else {}
        if document["state"] in ("done", "reused"):
            # A stream that is closed, or cannot take a character, is no reason to lose a result.
            for stream, text in ((sys.stdout, stdout), (sys.stderr, stderr)):
                with contextlib.suppress(OSError, ValueError, AttributeError):
                    stream.write(text)
            self._deliver(task, attempt.get("host", "an earlier run's host"))
        elif document["state"] != "failed":
            self._fail(task.calls, CallError(f"the call's task {task.id} is {document['state']} in the service"))
        elif len(task.calls) > 1 and attempt.get("exit_code") != HOST_DOES_NOT_MATCH:
            # Nothing shows which call was at fault.
            for call in task.calls:
                call.is_alone = True
            with self._changed:
                self._backlog.put_back(task.calls)
        else:
            reason = f"the call failed on {attempt.get('host')}: {attempt.get('reason')}"
            self._fail(task.calls, CallError(f"{reason}\n{stderr}".rstrip()))

    def _deliver(self, task: _Task, host: str) -> None:
        spool = self._tasks.spool
        outcomes, _ = read_outcomes(str(spool.folder / spool.outcomes(task.id)))
        made = list(zip(task.calls, outcomes, strict=False))
        with self._changed:
            self._backlog.note_times((call.function_key, outcome.seconds) for call, outcome in made)
            self._backlog.put_back(task.calls[len(made) :])
        for call, outcome in made:
            if call.future.begin():
                try:
                    value = value_of(outcome, host)
                except BaseException as error:
                    call.future.set_exception(error.with_traceback(None))
                else:
                    call.future.set_result(value)
        self._forget(call for call, _ in made)

    def _close(self, number: int, error: BaseException) -> None:
        """The sweep's open calls fail with `error`."""
        sweep = self._sweeps.pop(number)
        # It may still be live, and nothing can be added to it once its files are gone.
        self._additions_left = 0
        self._fail([call for task in sweep.tasks.values() for call in task.calls], error)
        self._release(sweep.files)

    def _give_up(self, error: BaseException, may_cancel: bool) -> None:
        """Ends all calls, so that no future waits for ever."""
        with self._changed:
            unsent = self._backlog.take_all()
        for number in list(self._sweeps):
            # This may be the very trouble. The sweep then ends by itself, after its few tasks.
            with contextlib.suppress(ServiceError, OSError):
                self._transport.cancel(number)
        for call in unsent if may_cancel else ():
            call.future.cancel()
        for number in list(self._sweeps):
            self._close(number, error)
        self._fail(unsent, error)
        with self._changed:
            self._is_aborting = False
            self._changed.notify_all()

    def _fail(self, calls: Sequence[OpenCall], error: BaseException) -> None:
        for call in calls:
            # After a fault of the dispatcher's own, some calls of a task may have their outcomes already.
            with contextlib.suppress(InvalidStateError):
                if call.future.begin():
                    call.future.set_exception(error)
        self._forget(calls)

    def _forget(self, calls: Iterable[OpenCall]) -> None:
        with self._changed:
            for call in calls:
                if call.future in self._unfinished:
                    self._unfinished.remove(call.future)
                    self._release(call.blobs)

    def _release(self, paths: Iterable[str]) -> None:
        with self._changed:
            for path in paths:
                self._holds[path] -= 1
                if self._holds[path] == 0:
                    del self._holds[path]
                    # Results that may be reused stay, and other processes may need the same calls.
                    if not (self._options.get("reuse") and path.startswith(self._tasks.spool.path())):
                        self._tasks.spool.remove(path)
