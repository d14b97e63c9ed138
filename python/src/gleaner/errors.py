"""The errors and warnings of this package."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._sweep import Sweep


class GleanerError(Exception):
    """What all errors of this package derive from."""


class ServiceError(GleanerError):
    """The service has refused a request, or cannot be reached. `code` is that of the API, where there is one."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class SweepError(GleanerError):
    """A sweep has ended without a single result. It is in `sweep`."""

    def __init__(self, message: str, sweep: Sweep | None = None) -> None:
        super().__init__(message)
        self.sweep = sweep


class CallError(GleanerError):
    """A call neither returned nor raised: it killed its interpreter, timed out, or found no host that could make it."""


class RemoteError(GleanerError):
    """An exception as its host printed it.

    It is the `__cause__` of the exception that a call raised, and takes the place of one that cannot be pickled.
    """


class GleanerWarning(UserWarning):
    """Something that the service or this package has to say, which does not stop the work."""
