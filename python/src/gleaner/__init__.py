"""Runs sweeps and Python functions on the spare cycles of shared machines.

`run` and `submit` make a sweep of a command or a function, and `sweep` finds one again. `Executor` is a
`concurrent.futures.Executor`, and `gleaner.joblib` is a back end for joblib.
"""

from ._executor import Executor
from ._submitting import run, submit
from ._sweep import Forecast, Sweep, sweep, sweeps
from .errors import CallError, GleanerError, GleanerWarning, RemoteError, ServiceError, SweepError

__all__ = [
    "CallError",
    "Executor",
    "Forecast",
    "GleanerError",
    "GleanerWarning",
    "RemoteError",
    "ServiceError",
    "Sweep",
    "SweepError",
    "run",
    "submit",
    "sweep",
    "sweeps",
]
