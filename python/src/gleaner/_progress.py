"""A sweep's progress and forecast, as a bar in a notebook and as a line on a terminal."""

import html
import shutil
import sys
import time
from typing import Any, Self

from ._binary import Document
from ._transport import OVER

_OTHER_COUNTS = ("running", "failed", "blocked", "cancelled", "postponed", "skipped")
_SECONDS_BETWEEN_UPDATES = 0.2
#: Each part of a notebook's bar, with the counts that make it up. The colours show on light and dark pages alike.
_SEGMENTS = {"#2e9e5b": ("done", "reused"), "#d9463e": ("failed", "blocked"), "#8fb8e8": ("running",)}


def headline(status: Document) -> str:
    counts = [f"{status['done'] + status['reused']} of {status['total']} done"]
    if status["reused"]:
        counts[0] += f" ({status['reused']} reused)"
    counts += [f"{status[name]} {name}" for name in _OTHER_COUNTS if status.get(name)]
    counts += ["more to come"] if status.get("unknown") and status["state"] not in OVER else []
    verb = "has" if status["state"] == "failed" else "is"
    return f"{status['name']} {verb} {status['state']}: {', '.join(counts)}"


def outlook(status: Document) -> str:
    """The forecast, or else what the sweep waits for."""
    forecast = status["forecast"]
    if status["state"] in OVER:
        return f"It took {_time(status['ended'] - status['submitted'])}."
    if forecast is None:
        problems = (f"{host['id']}: {host['problem']}" for host in status["hosts"] if host["problem"])
        return str(next(problems, None) or status["reason"] or status["no_forecast"] or "")
    seconds = forecast["seconds"]
    text = f"About {_time(seconds['p50'])} left, and likely {_time(seconds['p10'])} to {_time(seconds['p90'])}."
    return f"{text} Chance of meeting the deadline: {status['chance']['words']}." if status["chance"] else text


def line(status: Document) -> str:
    return f"{headline(status)}. {outlook(status)}"


def _time(seconds: float) -> str:
    whole = max(round(seconds), 0)
    if whole < 60:
        return f"{whole}s" if whole >= 10 else f"{max(seconds, 0):.1f}s"
    return f"{whole // 60}m{whole % 60:02}s" if whole < 3600 else f"{whole // 3600}h{whole // 60 % 60:02}m"


class Bar:
    """This one shows nothing."""

    _shown = float("-inf")

    def show(self, status: Document) -> None:
        if status["state"] in OVER or time.monotonic() - self._shown >= _SECONDS_BETWEEN_UPDATES:
            self._shown = time.monotonic()
            self._draw(status)

    def _draw(self, status: Document) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class TerminalBar(Bar):
    def _draw(self, status: Document) -> None:
        # A host's words could otherwise steer the terminal.
        text = "".join(letter if letter.isprintable() else " " for letter in line(status))
        print(f"\r\x1b[K{text[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *exception: object) -> None:
        print(file=sys.stderr)


class NotebookBar(Bar):
    """It is plain HTML, so it needs no widgets, and stays in the saved notebook."""

    _handle: Any = None

    def _draw(self, status: Document) -> None:
        forms = {"text/html": _html(status), "text/plain": line(status)}
        if self._handle is None:
            self._handle = sys.modules["IPython"].display.display(forms, raw=True, display_id=True)
        else:
            self._handle.update(forms, raw=True)


def _html(status: Document) -> str:
    shares = {
        colour: sum(status[name] for name in names) / max(status["total"], 1) for colour, names in _SEGMENTS.items()
    }
    segments = "".join(f'<div style="width:{share:.2%};background:{colour}"></div>' for colour, share in shares.items())
    return (
        f'<div style="max-width:44em"><div>{html.escape(headline(status))}</div>'
        f'<div role="progressbar" aria-valuenow="{status["done"] + status["reused"]}" aria-valuemax="{status["total"]}"'
        ' style="display:flex;height:10px;margin:4px 0;border-radius:5px;overflow:hidden;background:#8884">'
        f'{segments}</div><div style="opacity:0.75">{html.escape(outlook(status))}</div></div>'
    )


def running_cell() -> int | None:
    """Its number, or `None` outside a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return int(shell.execution_count) if shell and hasattr(shell, "kernel") else None


def bar(is_wanted: bool) -> Bar:
    if is_wanted and running_cell() is not None:
        return NotebookBar()
    return TerminalBar() if is_wanted and sys.stderr.isatty() else Bar()
