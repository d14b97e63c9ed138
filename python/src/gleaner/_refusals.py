"""Tells the user of hosts that do not match, where others have made the calls and so no error does."""

import warnings

from ._binary import Document
from ._host.formats import HOST_DOES_NOT_MATCH
from ._transport import Transport
from .errors import GleanerWarning


class Refusals:
    """It gives one warning for each host."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._told: set[str] = set()

    def tell_of(self, sweep: int, task: Document) -> None:
        for attempt in task["attempts"] if task["state"] == "done" else []:
            if attempt["exit_code"] == HOST_DOES_NOT_MATCH and attempt["host"] not in self._told:
                self._told.add(attempt["host"])
                words = self._transport.error_of_attempt(sweep, task["id"], attempt["number"]).strip()
                reason = words.rpartition("\n")[2].removeprefix("error: ") or "its Python or its packages do not match"
                warnings.warn(f"{attempt['host']} leaves calls to other hosts: {reason}", GleanerWarning, stacklevel=1)
