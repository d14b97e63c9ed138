"""`run` and `submit`: from a command or a function, and its parameters, to a sweep."""

import itertools
import os
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Unpack
from xml.etree.ElementTree import Element

from . import _options, _params
from ._binary import sentence_of
from ._calls import AUTO, CallTasks, lasting_name, name_of
from ._code import take_snapshot
from ._options import StrPath, SweepOptions
from ._packing import pack
from ._params import Params
from ._results import CALL_PARAM
from ._spool import Spool
from ._sweep import Sweep
from ._transport import Submission, connect
from .errors import GleanerWarning

#: A function, shell text, or a program with its arguments.
Work = Callable[..., Any] | str | Sequence[StrPath]


def submit(work: Work, params: Params = None, **options: Unpack[SweepOptions]) -> Sweep:
    """Starts a sweep with a task for each set of parameters, and returns at once. The sweep outlasts this process.

    A function gets the parameters as keyword arguments. In a command, `{name}` stands for a parameter's value.
    `params` is a dict of lists, for every combination of them; a list of dicts or a data frame, for each row; or a list
    of single values, which a function gets as its one argument and a command as `{x}`.
    """
    return _submit(work, params, options, is_attended=False)


def run(work: Work, params: Params = None, *, progress: bool = True, **options: Unpack[SweepOptions]) -> Sweep:
    """As `submit`, but it waits for the sweep, and gives up on hosts that are not expected back. Ctrl-C cancels it."""
    sweep = _submit(work, params, options, is_attended=True)
    try:
        return sweep.wait(progress=progress)
    except KeyboardInterrupt:
        sweep.cancel()
        raise


def _submit(work: Work, params: Params, options: Mapping[str, Any], is_attended: bool) -> Sweep:
    options = _options.given(options, SweepOptions)
    if callable(work):
        submission = _of_function(work, params, options, is_attended)
    else:
        submission = _of_command(work, params, options, is_attended)
    transport = connect(options.get("server"), options.get("ssh_config"))
    accepted = transport.submit(submission)
    for problem in accepted["warnings"]:
        warnings.warn(sentence_of(problem), GleanerWarning, stacklevel=3)
    return Sweep(transport, accepted, is_attended)


def _of_command(
    command: str | Sequence[StrPath], params: Params, options: Mapping[str, Any], is_attended: bool
) -> Submission:
    for name in options.keys() & {"warm", "python", "same_versions"}:
        raise TypeError(f"the option `{name}` is for functions, and not for commands")
    if options.get("environment") == AUTO:
        raise ValueError('environment="auto" is for functions; give a command a file such as requirements.txt')
    if not isinstance(command, str | Sequence) or not command:
        raise TypeError(f"a sweep runs a function, shell text or a list of words, and not {command!r}")
    if isinstance(command, str):
        words, attributes = command.split(), {"shell": command}
    else:
        words = [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in command]
        attributes = {"executable": words[0], "arguments": _options.words(words[1:])}
    task = _options.task_element(options, attributes)

    if isinstance(params, Mapping):
        axes = {name: list(map(_params.word_of, values)) for name, values in _params.axes_of(params).items()}
        element = _params.grid_element(axes, task)
    else:
        rows = [{name: _params.word_of(value) for name, value in row.items()} for row in _params.rows_of(params)[0]]
        element = _params.rows_element(rows, task)
    scripts = (word for word in words if PurePath(word).suffix in (".py", ".sh", ".R", ".jl"))
    name = _options.as_name(PurePath(next(scripts, "".join(words[:1]))).stem)
    return _options.submission(options, [element], name, attended=is_attended, rerun=not options.get("reuse", True))


def _of_function(
    function: Callable[..., Any], params: Params, options: Mapping[str, Any], is_attended: bool
) -> Submission:
    for name in options.keys() & {"checkpoint", "split", "split_range"}:
        raise TypeError(f"the option `{name}` is for commands, and not for functions")
    rows, are_single = _params.rows_of(params)
    tasks = CallTasks(Spool(options["folder"]), options, is_executor=False)
    imports: set[str] = set()
    packed_rows = []
    for row in rows:
        packed = pack(function, [row[_params.SINGLE]], {}) if are_single else pack(function, [], row)
        imports |= packed.imports
        packed_rows.append((row, packed.call, packed.digest(), tasks.spool.add_blobs(packed.blobs)))
    code = take_snapshot(imports, options["folder"])

    is_reused = options.get("reuse")
    repeats: Counter[str] = Counter()
    labelled = []
    for row, call, digest, blobs in packed_rows:
        repeats[digest] += 1
        # A row that stands twice runs twice.
        task = lasting_name(f"{digest} {repeats[digest]}", code, options) if is_reused else secrets.token_hex(16)
        tasks.add_calls(task, [call])
        labels = {name: _params.label_of(value) for name, value in row.items()}
        labelled.append((blobs, labels | {CALL_PARAM: task}))

    name = name_of(function)
    elements: list[Element] = []
    for blobs, alike in itertools.groupby(labelled, key=lambda pair: pair[0]):
        task_element = tasks.element(f"{{{CALL_PARAM}}}", name, code, blobs)
        elements.append(_params.rows_element([labels for _, labels in alike], task_element))
    rerun_changed = options.get("rerun_changed", True)
    return _options.submission(options, elements, name, attended=is_attended, rerun_changed=rerun_changed)
