"""Turns calls into tasks, and their outcomes into values and exceptions."""

import functools
import io
import linecache
import os
import pickle
import re
import secrets
import shlex
import sys
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import resources
from typing import Any
from xml.etree.ElementTree import Element

from . import _code, _options
from ._code import Snapshot
from ._host import channel, formats
from ._host.formats import Call, Outcome
from ._packing import digest_of, original_files
from ._spool import Spool
from .errors import CallError, RemoteError

#: The `environment` that stands for this Python and the packages that the calls use.
AUTO = "auto"
#: A frame of a traceback that is not followed by its line of code.
_BARE_FRAME = re.compile(r'^  File "(.*)", line (\d+), in .*\n(?!    )', re.MULTILINE)


class CallTasks:
    """Makes the tasks of one sweep or one executor."""

    def __init__(self, spool: Spool, options: Mapping[str, Any], *, is_executor: bool) -> None:
        self.spool = spool
        self._options = options
        self._flags = {
            channel.ONE_CALL: not is_executor,
            channel.HAS_FILES: any(options.get(name) for name in ("inputs", "outputs")),
            channel.IN_PROJECT: any(options.get(name) for name in ("project", "in_place")),
            channel.ANY_VERSIONS: not options.get("same_versions", True),
        }
        self._variables = {}
        # An interpreter could not leave the view of a project, and would keep its hold on a GPU.
        if options.get("warm", True) and not options.get("project") and not options.get("gpus"):
            self._variables["GLEANER_WARM"] = "across-sweeps" if is_executor else "in-sweep"
            # Tasks with other variables get other interpreters. But this one would also make them other tasks.
            if not options.get("reuse"):
                self._variables["GLEANER_CALLER"] = secrets.token_hex(8)

    def add_calls(self, task: str, calls: Sequence[Call]) -> str:
        return self.spool.add(formats.encode([tuple(call) for call in calls]), "calls", task)

    def element(self, task: str, program: str, code: Snapshot, blobs: Iterable[str]) -> Element:
        """`task` names the file of calls and that of outcomes, and may be a placeholder.

        The service learns costs for each `program`, and names a sweep after it.
        """
        runtime = self.spool.add(_runtime(), f"runtime-{digest_of(_runtime())}.zip")
        script = self._launcher(runtime)
        launcher = self.spool.add(script, "launchers", digest_of(script), f"{program}.sh")
        files = [self.spool.add(code.encoded, "code", code.digest), self.spool.path("calls", task)]
        flags = ",".join(flag for flag, is_set in self._flags.items() if is_set) or "none"
        outcomes = self.spool.outcomes(task)
        command = {"executable": "sh", "arguments": _options.words([launcher, flags, *files, outcomes])}
        options = {**self._options, "env": {**self._options.get("env", {}), **self._variables}}
        if options.get("environment") == AUTO:
            options["environment"] = self._matching_environment(code)
        return _options.task_element(options, command, [launcher, runtime, *files, *sorted(blobs)], [outcomes])

    def _launcher(self, runtime: str) -> bytes:
        if "python" in self._options:
            pythons = [os.fspath(self._options["python"])]
        elif "environment" in self._options or "setup" in self._options:
            # Another name could lead past the Python that these have put on the PATH.
            pythons = ["python3"]
        else:
            pythons = [sys.executable, f"python{_python_version()}", "python3"]
        words = {"VERSION": [_python_version()], "RUNTIME": [runtime], "PYTHONS": pythons}
        template = (resources.files(formats.__package__) / "launch.sh").read_text()
        return re.sub("@([A-Z]+)@", lambda found: " ".join(map(_shell_word, words[found[1]])), template).encode()

    def _matching_environment(self, code: Snapshot) -> str:
        requirements = _requirements(frozenset(code.packages))
        name = digest_of(f"{_python_version()}\n{requirements}".encode())
        self.spool.add(f"{_python_version()}\n".encode(), "environments", name, ".python-version")
        return self.spool.add(requirements.encode(), "environments", name, "requirements.txt")


_requirements = functools.cache(_code.requirements_of)


def _python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def _shell_word(path: str) -> str:
    """`~` is the host's home folder."""
    return f'"$HOME"/{shlex.quote(path[2:])}' if path.startswith("~/") else shlex.quote(path)


@functools.cache
def _runtime() -> bytes:
    """A zip file of all that a host needs to make calls. It has no dates, so the same code gives the same bytes."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, package in (("_gleaner_host", formats.__package__), ("cloudpickle", "cloudpickle")):
            for file in sorted(resources.files(package).iterdir(), key=lambda file: file.name):
                if file.name.endswith(".py"):
                    archive.writestr(zipfile.ZipInfo(f"{name}/{file.name}"), file.read_bytes())
    return packed.getvalue()


def lasting_name(call_digest: str, code: Snapshot, options: Mapping[str, Any]) -> str:
    """Names a task whose result may be reused. No edit of the code leaves an old result under that name.

    The service checks the rest of its provenance, such as its inputs and its environment.
    """
    setting = [repr(options.get(name)) for name in ("env", "environment", "inputs", "outputs", "python", "setup")]
    return digest_of(f"{call_digest} {code.digest} {setting}".encode())


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return _options.as_name(str(getattr(function, "__name__", type(function).__name__)))


def value_of(outcome: Outcome, host: str | None) -> Any:
    """Returns what the call returned, or raises what it raised."""
    if outcome.kind == formats.RETURNED:
        return pickle.loads(outcome.pickled)
    if outcome.kind == formats.DIED:
        raise CallError(f"on {host}, {outcome.text}")
    remote = RemoteError(f"on {host}:\n{with_source_lines(outcome.text).rstrip()}")
    try:
        error = pickle.loads(outcome.pickled)
    except Exception:
        raise remote from None
    raise error from remote


def with_source_lines(traceback: str) -> str:
    """A host has no source for code that went by value, such as a script's or a notebook's, but this process may."""

    def completed(frame: re.Match[str]) -> str:
        line = linecache.getline(original_files.get(frame[1], frame[1]), int(frame[2])).strip()
        return f"{frame[0]}    {line}\n" if line else frame[0]

    return _BARE_FRAME.sub(completed, traceback)
