"""The keyword arguments of `run`, `submit` and `Executor`, and the submission that they make."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, TypedDict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ._transport import Submission

StrPath = str | os.PathLike[str]
#: Seconds, or a text such as `1h30m`.
Duration = float | str | timedelta


class Options(TypedDict, total=False):
    """What sweeps and executors both take. docs/python.md describes each."""

    hosts: StrPath | Sequence[StrPath] | None
    ssh_config: StrPath | None
    setup: str | None
    server: str | None
    name: str | None
    folder: StrPath | None
    inputs: StrPath | Sequence[StrPath] | None
    project: bool
    in_place: bool
    environment: StrPath | None
    env: Mapping[str, str] | None
    cpus: int | None
    memory: int | str | None
    gpus: int | None
    requires: str | None
    timeout: Duration | None
    priority: int | None
    share: float | None
    limit: int | None
    account: str | None
    # The rest are only for functions.
    reuse: bool
    warm: bool
    python: StrPath | None
    same_versions: bool


class SweepOptions(Options, total=False):
    """What only `run` and `submit` take."""

    outputs: StrPath | Sequence[StrPath] | None
    stdout: StrPath | None
    stderr: StrPath | None
    cost: Duration | None
    retries: int | None
    replicate: bool
    checkpoint: str | None
    split: StrPath | None
    split_range: range | str | None
    record_lines: int | None
    record_start: str | None
    header_lines: int | None
    output_header_lines: int | None
    startup: Duration | None
    max_chunk: int | str | None
    deadline: Duration | datetime | None
    frugal: bool
    policy: str | None
    pilot: int | None
    max_fails: int | None
    rerun_changed: bool | None
    force: bool
    notify: str | None
    webhook: str | None


_PLAIN_ATTRIBUTES = ("environment", "cpus", "memory", "gpus", "requires", "stdout", "stderr", "retries", "checkpoint")
_SPLIT_ATTRIBUTES = ("split", "record_lines", "record_start", "header_lines", "output_header_lines", "max_chunk")
_PLAIN_SETTINGS = (
    *("name", "priority", "share", "limit", "account", "frugal", "policy", "pilot"),
    *("max_fails", "rerun_changed", "force", "notify", "webhook"),
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def given(options: Mapping[str, Any], allowed: type) -> dict[str, Any]:
    """The options that are not `None`, with `folder` as an absolute path. It refuses those that are not `allowed`."""
    known = allowed.__annotations__
    for name in options.keys() - known.keys():
        hints = [f"; did you mean `{near}`?" for near in difflib.get_close_matches(name, known, n=1)]
        raise TypeError(f"there is no option `{name}`{''.join(hints)}")
    chosen = {name: value for name, value in options.items() if value is not None}
    chosen["folder"] = Path(chosen.get("folder", ".")).resolve()
    if not chosen["folder"].is_dir():
        raise NotADirectoryError(f"there is no folder {chosen['folder']}")
    if "hosts" in chosen and not _hosts(chosen):
        raise ValueError("`hosts` is empty; name some, or leave it out to use the pool")
    if "ssh_config" in chosen:
        chosen["ssh_config"] = os.path.abspath(chosen["ssh_config"])
    if isinstance(chosen.get("memory"), int) and chosen["memory"] < 1_000_000:
        raise ValueError(f"memory={chosen['memory']} would be so many bytes; give a unit, as in '{chosen['memory']}G'")
    return chosen


def words(items: Iterable[StrPath]) -> str:
    """The text of an attribute that is a list. Every word is quoted, so that none is taken for a range."""
    return " ".join("'" + os.fspath(item).replace("'", "'\\''") + "'" for item in items)


def literal(text: str) -> str:
    """In XML, `${NAME}` would be one of the caller's variables."""
    return text.replace("${", "$${")


def task_element(
    options: Mapping[str, Any], command: Mapping[str, str], inputs: Sequence[str] = (), outputs: Sequence[str] = ()
) -> Element:
    """A `<task>` that has these files besides those in `options`. `command` has the attributes that say what to run."""
    folder = options["folder"]
    attributes = {name: str(options[name]) for name in _PLAIN_ATTRIBUTES if name in options}
    attributes |= {name: _duration(options[name]) for name in ("timeout", "cost", "startup") if name in options}
    attributes |= {name.replace("_", "-"): str(options[name]) for name in _SPLIT_ATTRIBUTES if name in options}
    if "split_range" in options:
        attributes["split-range"] = _numbers(options["split_range"])
    for name, own in (("input", inputs), ("output", outputs)):
        paths = [os.path.relpath(path, folder) if os.path.isabs(path) else path for path in _list(options, f"{name}s")]
        if paths or own:
            attributes[name] = words([*own, *paths])
    switches = {"project": ("project", "."), "in_place": ("in-place", "yes"), "replicate": ("replicate", "yes")}
    attributes |= dict(attribute for name, attribute in switches.items() if options.get(name))
    attributes |= command
    task = Element("task", {name: text if name == "shell" else literal(text) for name, text in attributes.items()})
    for name, value in options.get("env", {}).items():
        SubElement(task, "env", name=name, value=literal(str(value)))
    return task


def submission(options: Mapping[str, Any], elements: Iterable[Element], usual_name: str, **settings: Any) -> Submission:
    """`elements` are `<task>`s and `<sweep>`s. `settings` win over those in `options`."""
    root = Element("apst")
    SubElement(root, "tasks").extend(elements)
    xml = ElementTree.tostring(root, encoding="unicode")
    if found := _NOT_IN_XML.search(xml):
        near = xml[max(found.start() - 20, 0) : found.end() + 20]
        raise ValueError(f"a command or a parameter cannot hold the character {found.group()!r}, as in {near!r}")
    hosts = _hosts(options)
    host_flags = {name: options[name] for name in ("ssh_config", "setup") if name in options}
    host_flags["hosts"] = [host for host in hosts if not host.endswith(".xml")]
    host_files = [os.path.abspath(host) for host in hosts if host.endswith(".xml")]
    chosen = {name: options[name] for name in _PLAIN_SETTINGS if name in options}
    if "deadline" in options:
        when = options["deadline"]
        chosen["deadline"] = when.astimezone().isoformat() if isinstance(when, datetime) else _duration(when)
    return Submission(options["folder"], xml, usual_name, host_files, host_flags, chosen | settings)


def as_name(text: str) -> str:
    """The nearest text that can name a sweep or a file."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "", text).lstrip("_.-")[:40]
    return name if name.strip("0123456789") else f"sweep{name}"


def _list(options: Mapping[str, Any], name: str) -> list[str]:
    value = options.get(name, [])
    return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]


def _hosts(options: Mapping[str, Any]) -> list[str]:
    return [host.strip() for item in _list(options, "hosts") for host in item.split(",") if host.strip()]


def _numbers(numbers: range | str) -> str:
    if isinstance(numbers, str):
        return numbers
    if numbers.step != 1 or not numbers:
        raise ValueError(f"`split_range` needs a range that has numbers and a step of 1, not {numbers}")
    return f"{numbers[0]}..{numbers[-1]}"


def _duration(time: Duration) -> str:
    if isinstance(time, str):
        return time
    return f"{time.total_seconds() if isinstance(time, timedelta) else time:f}s"
