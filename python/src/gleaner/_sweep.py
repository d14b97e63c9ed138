"""A sweep that the service has."""

import threading
import time
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from . import _progress, _results
from ._binary import Document
from ._calls import with_source_lines
from ._options import StrPath
from ._refusals import Refusals
from ._transport import OVER, Transport, connect
from .errors import GleanerWarning, ServiceError, SweepError

if TYPE_CHECKING:
    import pandas

_LONGEST_PAUSE = 0.5
_TASKS_SEARCHED_FOR_REFUSALS = 2000


@dataclass(frozen=True)
class Forecast:
    """The seconds until a sweep is over. They are `None` if there is no forecast yet, and `reason` then says why."""

    p10: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    mean: float | None = None
    sd: float | None = None
    deadline_probability: float | None = None
    #: Why there is no forecast, or why it is only rough.
    reason: str | None = None


class Sweep:
    """It comes from `run`, `submit` or `sweep`, and holds nothing that the service does not."""

    def __init__(self, transport: Transport, status: Document, is_attended: bool = False) -> None:
        self._transport = transport
        self._is_attended = is_attended
        self._cell_with_bar: int | None = None
        #: It names this sweep for good.
        self.number: int = status["number"]
        #: It stands for the latest sweep that has it.
        self.name: str = status["name"]

    def status(self) -> dict[str, Any]:
        """The API's document, with its state, counts, forecast and hosts."""
        return self._transport.status(self.number)

    @property
    def state(self) -> str:
        return str(self.status()["state"])

    def done(self) -> bool:
        """Whether it is over, however it went."""
        return self.state in OVER

    def forecast(self) -> Forecast:
        """When it will be over. For a sweep that is, all times are 0."""
        try:
            document = self._transport.forecast(self.number)
        except ServiceError:
            if self.state not in OVER | {"stopping"}:
                raise
            return Forecast(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
        seconds = document["seconds"] or {}
        return Forecast(
            **{name: seconds.get(name) for name in ("p10", "p50", "p90", "p99", "mean", "sd")},
            deadline_probability=document.get("deadline_probability"),
            reason=document.get("reason") or document.get("caveat"),
        )

    def wait(self, timeout: float | None = None, *, progress: bool = True) -> Self:
        """Returns once it is over. After Ctrl-C or a `TimeoutError`, the sweep goes on.

        Tasks that fail give a warning. If there is no result at all, it raises `SweepError`, unless it was cancelled.
        """
        with _progress.bar(is_wanted=progress) as bar:
            status = self._follow(bar, timeout)
        self._cell_with_bar = _progress.running_cell() if progress else None
        self._transport.fetch(self.number)
        if status["state"] != "cancelled":
            self._tell_of_refusals(status)
            self._tell_of_troubles(status)
        return self

    def results(self) -> "pandas.DataFrame":
        """A row for each task, with its parameters and what it returned or printed. The sweep may be live."""
        table = self._transport.results(self.number)
        self._transport.fetch(self.number)
        errors = {}
        if any(row["outcome"] == "failed" for row in table["results"]) and self.done():
            failures = self._transport.summary(self.number)["failures"]
            errors = {failure["task"]: failure["error"] for failure in failures if failure["error"]}
        return _results.frame_of(table, errors)

    def logs(self, task: str) -> tuple[str, str]:
        """What the task with this id has printed, on standard output and on standard error."""
        stdout, stderr = self._transport.printed(self.number, [task]).get(task, ("", ""))
        return stdout, with_source_lines(stderr)

    def cancel(self) -> None:
        """Ends its tasks, and keeps what is done. It does nothing to a sweep that is over."""
        try:
            self._transport.cancel(self.number)
        except ServiceError:
            if not self.done():
                raise

    def _follow(self, bar: _progress.Bar, timeout: float | None) -> Document:
        began = time.monotonic()
        while True:
            status = self.status()
            bar.show(status)
            if status["state"] in OVER:
                return status
            if self._is_attended and (reason := self._transport.why_stranded(status)):
                self.cancel()
                raise SweepError(reason, self)
            waited = time.monotonic() - began
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"the sweep {self.name} is not over after {timeout} s, and goes on")
            time.sleep(max(min(waited / 10, _LONGEST_PAUSE), self._transport.poll_seconds))

    def _tell_of_refusals(self, status: Document) -> None:
        """A host that refuses has done nothing, and is offered the first tasks like any other."""
        if all(host["done"] for host in status["hosts"]) or not status["done"]:
            return
        rows = self._transport.results(self.number)["results"]
        ids = [row["task"] for row in rows if row["outcome"] == "done" and _results.CALL_PARAM in row["params"]]
        refusals = Refusals(self._transport)
        for task in self._transport.tasks(self.number, ids[:_TASKS_SEARCHED_FOR_REFUSALS]):
            refusals.tell_of(self.number, task)

    def _tell_of_troubles(self, status: Document) -> None:
        if status["state"] == "done" and not status["offers"]["outdated"]:
            return
        summary = self._transport.summary(self.number)
        lines = [_progress.headline(status), summary["reason"], summary["changes"]]
        lines += [f"{host['id']}: {host['problem']}" for host in summary["hosts"] if host["problem"]]
        for failure in summary["failures"][:1]:
            lines.append(f"{failure['label']} failed on {failure['host']}: {failure['reason']}")
            lines.append(with_source_lines(failure["stderr"]).rstrip())
        message = "\n".join(filter(None, lines))
        if status["done"] + status["reused"] == 0:
            raise SweepError(message, self)
        warnings.warn(message, GleanerWarning, stacklevel=3)

    def __repr__(self) -> str:
        return f"<gleaner.Sweep {self.name}, number {self.number}>"

    def _ipython_display_(self) -> None:
        """As a cell's value, a sweep is a bar that moves while other cells run."""
        status = self.status()
        if _progress.running_cell() is None:
            print(_progress.line(status))
            return
        if _progress.running_cell() == self._cell_with_bar:
            return
        bar = _progress.NotebookBar()
        bar.show(status)
        if status["state"] not in OVER:
            threading.Thread(target=self._follow, args=(bar, None), name="gleaner-progress", daemon=True).start()


def sweep(name: str | int | None = None, *, server: str | None = None, ssh_config: StrPath | None = None) -> Sweep:
    """Finds a sweep by its name or number, whatever submitted it. By default it is the latest."""
    transport = connect(server, ssh_config)
    if name is not None:
        return Sweep(transport, transport.status(name))
    known = transport.sweeps()
    if not known:
        raise ServiceError("there is no sweep yet", "not_found")
    return Sweep(transport, known[-1])


def sweeps(*, server: str | None = None, ssh_config: StrPath | None = None) -> list[Sweep]:
    """The live sweeps and the latest of those that are over, oldest first."""
    transport = connect(server, ssh_config)
    return [Sweep(transport, status) for status in transport.sweeps()]
