"""Makes a task's calls, one after another, and writes their outcomes."""

import contextlib
import io
import json
import numbers
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle

from . import channel, formats, versions
from .channel import Job
from .formats import Call, Outcome

#: A task begins no call after this. Its calls were thought to be short, so the rest are better spread over other slots.
_MOST_SECONDS = 2.0


def make_all(job: Job) -> int:
    """Gives the task's exit code."""
    is_one_call = channel.ONE_CALL in job.flags
    interpreter = os.getpid()
    task_began = time.monotonic()
    with open(job.outcomes, "ab") as outcomes:
        for index, call in enumerate(formats.read_calls(job.calls)):
            began = time.monotonic()
            if index > 0 and began - task_began > _MOST_SECONDS:
                break
            # The call before may have changed it.
            os.chdir(job.folder)
            try:
                value = _load(call, job.blobs, may_refuse=index == 0)()
                kind, pickled, text = formats.RETURNED, _pickle_value(value), ""
                if is_one_call:
                    _print_values(value)
            except versions.MismatchError:
                raise
            except BaseException as error:
                kind, pickled, text = formats.RAISED, _pickle_error(error), _traceback(error)
            value = None
            if os.getpid() != interpreter:
                # The call has forked, and a second outcome from its child would be taken for that of the next call.
                os._exit(0)
            if is_one_call and kind == formats.RAISED:
                print(text, end="", file=sys.stderr)
                return 1
            formats.write_outcome(outcomes, Outcome(kind, pickled, text, time.monotonic() - began))
    return 0


def _load(call: Call, blobs: str, may_refuse: bool) -> Callable[[], object]:
    """Each call gets objects of its own, so none sees what another has done to an argument."""
    with io.BufferedReader(_Pieces(call.pieces, blobs)) as stream:
        unpickler = pickle.Unpickler(stream)
        try:
            by_place = {place: unpickler.load() for place in call.order}
        except ModuleNotFoundError as error:
            # Once a call has been made, the task must not go to another host, which would make it again.
            if may_refuse:
                raise versions.missing(error) from error
            raise
    function, *arguments = (by_place[place] for place in range(len(by_place)))
    positional = len(arguments) - len(call.keywords)
    return partial(function, *arguments[:positional], **dict(zip(call.keywords, arguments[positional:], strict=True)))


class _Pieces(io.RawIOBase):
    """A call's pieces as one stream, from which pickle reads an array straight into its place."""

    def __init__(self, pieces: Sequence[bytes | str], blobs: str) -> None:
        self._left = iter(pieces)
        self._blobs = blobs
        self._piece: io.BytesIO | io.FileIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._piece.readinto(buffer)) and (piece := next(self._left, None)) is not None:
            self._piece.close()
            self._piece = io.BytesIO(piece) if isinstance(piece, bytes) else io.FileIO(os.path.join(self._blobs, piece))
        return count

    def close(self) -> None:
        self._piece.close()
        super().close()


def _pickle_value(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        error.add_note("The call has returned, but its value cannot be pickled.")
        raise


def _pickle_error(error: BaseException) -> bytes:
    """Empty if it cannot be pickled. The caller then has only its traceback."""
    try:
        return bytes(cloudpickle.dumps(error))
    except Exception:
        return b""


def _traceback(error: BaseException) -> str:
    assert error.__traceback__
    lines = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
    return "".join(lines)


def _print_values(value: object) -> None:
    """Prints the numbers and short texts that a call returned, so that the commands and the dashboard show them."""
    values: dict[str, object] = {}
    for name, item in value.items() if isinstance(value, Mapping) else [("result", value)]:
        if isinstance(item, bool) or (isinstance(item, str) and len(item) <= 100):
            values[str(name)] = item
        elif isinstance(item, numbers.Real):
            # Python's integers and fractions can be too large for a float, and for JSON.
            with contextlib.suppress(OverflowError):
                number = float(item)
                values[str(name)] = int(item) if isinstance(item, numbers.Integral) else number
    if values:
        print(json.dumps(values))
