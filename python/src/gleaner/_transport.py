"""The ways to a service: its socket on this machine, and the command for one on a server."""

import contextlib
import hashlib
import http.client
import json
import os
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from ._binary import COULD_NOT_RUN, Document, error_of, run_command
from .errors import ServiceError

#: The states of a sweep that has ended.
OVER = frozenset({"done", "failed", "cancelled", "stranded"})

_MOST_TRIES = 20
_PAUSES_FOR_A_SERVER = (1, 2, 4, 8, 15, 30, 30, 30)
_LARGEST_PAGE = 10_000
#: A request's address may not be much over 64K.
_IDS_IN_A_QUERY = 200


@dataclass(frozen=True)
class Submission:
    folder: Path
    #: The tasks, with paths that are relative to `folder`.
    xml: str
    #: What the sweep is called if `settings` has no `name`. The service adds a number if a live sweep has it.
    usual_name: str
    host_files: Sequence[str]
    #: `hosts`, `ssh_config` and `setup`, as in the API's `flags`.
    host_flags: Mapping[str, Any]
    #: Fields of the API's submission, with those of its `sharing` among them.
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def xml_file(self) -> str:
        """Where in `folder` the XML is put if a command has to read it. Projects leave out a name that begins so."""
        return f".gleaner-{hashlib.sha256(self.xml.encode()).hexdigest()[:16]}.xml"


class Transport(ABC):
    """Each method gives the API's documents, and takes a sweep by its name or number."""

    #: The shortest pause between two looks at a sweep.
    poll_seconds: float

    @abstractmethod
    def submit(self, submission: Submission) -> Document: ...

    @abstractmethod
    def sweeps(self) -> list[Document]: ...

    @abstractmethod
    def status(self, sweep: int | str) -> Document: ...

    @abstractmethod
    def forecast(self, sweep: int) -> Document: ...

    @abstractmethod
    def summary(self, sweep: int) -> Document:
        """Only for a sweep that is over."""

    @abstractmethod
    def results(self, sweep: int) -> Document:
        """All rows, with all their values."""

    @abstractmethod
    def tasks(self, sweep: int, ids: Sequence[str]) -> list[Document]: ...

    @abstractmethod
    def printed(self, sweep: int, ids: Sequence[str]) -> dict[str, tuple[str, str]]:
        """The standard output and error of each task that has run."""

    @abstractmethod
    def error_of_attempt(self, sweep: int, task: str, attempt: int) -> str:
        """Its standard error, or nothing if that cannot be had."""

    @abstractmethod
    def cancel(self, sweep: int, ids: Sequence[str] = ()) -> None:
        """With no ids, it cancels all tasks."""

    @abstractmethod
    def fetch(self, sweep: int) -> None:
        """Afterwards, the outputs of the tasks that were done before are on this machine."""

    @abstractmethod
    def why_stranded(self, status: Document) -> str | None:
        """Why no host can run a live sweep, if it is `attended` but the service does not end it for that."""


def connect(server: str | None, ssh_config: str | os.PathLike[str] | None = None) -> Transport:
    server = server or os.environ.get("GLEANER_SERVER")
    return RemoteService(server, ssh_config) if server else LocalService()


class _SocketConnection(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._path)


class LocalService(Transport):
    """The service of this machine's state folder. It is started whenever it is found not to run."""

    poll_seconds = 0.005

    def __init__(self) -> None:
        states = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        self._home = Path(os.environ.get("GLEANER_HOME") or Path(states, "gleaner")).absolute()
        self._socket: str | None = None

    def submit(self, submission: Submission) -> Document:
        settings = dict(submission.settings)
        sharing = {name: settings.pop(name) for name in ("priority", "share", "limit", "account") if name in settings}
        sweep = {
            "folder": str(submission.folder),
            "documents": [{"name": f"{submission.usual_name}.xml", "text": submission.xml}],
            "files": list(submission.host_files),
            "flags": submission.host_flags,
            "environment": {name: value for name, value in os.environ.items() if _is_unicode(name + value)},
        }
        return self._json("POST", "sweeps", body={"sweep": sweep, "sharing": sharing, **settings})

    def sweeps(self) -> list[Document]:
        return list(self._json("GET", "sweeps", over=100)["sweeps"])

    def status(self, sweep: int | str) -> Document:
        return self._json("GET", "sweeps", sweep)

    def forecast(self, sweep: int) -> Document:
        return self._json("GET", "sweeps", sweep, "forecast")

    def summary(self, sweep: int) -> Document:
        return self._json("GET", "sweeps", sweep, "summary")

    def results(self, sweep: int) -> Document:
        def page(offset: int) -> Document:
            return self._json("GET", "sweeps", sweep, "results", all_values="true", limit=_LARGEST_PAGE, offset=offset)

        table = latest = page(0)
        while latest["next"] is not None:
            latest = page(latest["next"])
            table["results"] += latest["results"]
            table["param_names"] = list(dict.fromkeys(table["param_names"] + latest["param_names"]))
        return table

    def tasks(self, sweep: int, ids: Sequence[str]) -> list[Document]:
        parts = (ids[start : start + _IDS_IN_A_QUERY] for start in range(0, len(ids), _IDS_IN_A_QUERY))
        pages = (self._json("GET", "sweeps", sweep, "tasks", task=part, limit=_LARGEST_PAGE) for part in parts)
        return [task for page in pages for task in page["tasks"]]

    def printed(self, sweep: int, ids: Sequence[str]) -> dict[str, tuple[str, str]]:
        def log(task: str, stream: str) -> str:
            return self._request("GET", "sweeps", sweep, "tasks", task, "log", stream=stream).decode(errors="replace")

        return {task: (log(task, "stdout"), log(task, "stderr")) for task in ids}

    def error_of_attempt(self, sweep: int, task: str, attempt: int) -> str:
        log = self._request("GET", "sweeps", sweep, "tasks", task, "log", stream="stderr", attempt=attempt)
        return log.decode(errors="replace")

    def cancel(self, sweep: int, ids: Sequence[str] = ()) -> None:
        self._json("POST", "sweeps", sweep, "cancel", body={"tasks": list(ids)})

    def fetch(self, sweep: int) -> None:
        """This service puts outputs in their places before their tasks count as done."""

    def why_stranded(self, status: Document) -> str | None:
        return None

    def _json(self, method: str, *path: int | str, body: Document | None = None, **query: object) -> Document:
        document: Document = json.loads(self._request(method, *path, body=body, **query))
        return document

    def _request(self, method: str, *path: int | str, body: Document | None = None, **query: object) -> bytes:
        """Any request may be sent twice: a submission that the service has already joins its sweep or is reused."""
        target = "/api/v1/" + "/".join(quote(str(part), safe="") for part in path) + "?" + urlencode(query, doseq=True)
        data = None if body is None else json.dumps(body).encode()
        for tries in range(_MOST_TRIES):
            try:
                with contextlib.closing(_SocketConnection(self._find_socket())) as connection:
                    connection.request(method, target, data, {"Content-Type": "application/json"})
                    response = connection.getresponse()
                    answer = response.read()
                if response.status < 300:
                    return answer
                error = error_of(json.loads(answer))
                if error.code != "stopping":
                    raise error
                reason = "it is stopping"
            except (OSError, http.client.HTTPException) as broken:
                reason = str(broken)
            self._socket = None
            time.sleep(0.005 * tries**2)
        raise ServiceError(f"the service does not answer: {reason}; its log is {self._home / 'service.log'}")

    def _find_socket(self) -> str:
        path = self._socket
        if path is None:
            # Any command starts the service, and says why if it cannot.
            variables = {name: value for name, value in os.environ.items() if name != "GLEANER_SERVER"}
            run_command("queue", variables=variables | {"GLEANER_HOME": str(self._home)})
            try:
                path = self._socket = json.loads((self._home / "service.lock").read_bytes())["socket"]
            except ValueError:
                raise ConnectionError("another service is just starting") from None
        return str(path)


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in text)


class RemoteService(Transport):
    """The service on an ssh server. Its socket is out of reach, so each request is a command with `--server`."""

    poll_seconds = 0.2

    def __init__(self, server: str, ssh_config: str | os.PathLike[str] | None) -> None:
        self._flags = [f"--server={server}"]
        if ssh_config is not None:
            self._flags.append(f"--ssh-config={os.path.abspath(ssh_config)}")
        self._variables = dict(os.environ)
        self._has_answered = False

    def submit(self, submission: Submission) -> Document:
        (submission.folder / submission.xml_file).write_text(submission.xml, encoding="utf-8")
        settings = {**submission.host_flags, **submission.settings}
        settings["name"] = settings.get("name") or self._free_name(submission.usual_name)
        words = [flag for name, value in settings.items() if (flag := _flag(name, value))]
        return self._run("submit", *words, submission.xml_file, *submission.host_files, folder=submission.folder)

    def sweeps(self) -> list[Document]:
        return list(self._run("status", "--all")["sweeps"])

    def status(self, sweep: int | str) -> Document:
        return self._run("status", "--", str(sweep))

    def forecast(self, sweep: int) -> Document:
        return self._run("forecast", str(sweep))

    def summary(self, sweep: int) -> Document:
        return self._run("wait", "--quiet", str(sweep))

    def results(self, sweep: int) -> Document:
        return self._run("results", "--all-values", str(sweep))

    def tasks(self, sweep: int, ids: Sequence[str]) -> list[Document]:
        return list(self._run("status", "--", str(sweep), *ids)["tasks"]) if ids else []

    def printed(self, sweep: int, ids: Sequence[str]) -> dict[str, tuple[str, str]]:
        tasks = self._run("logs", "--", str(sweep), *ids)["tasks"] if ids else []
        return {task["id"]: (task["stdout"], task["stderr"]) for task in tasks}

    def error_of_attempt(self, sweep: int, task: str, attempt: int) -> str:
        """`gleaner logs` shows only the attempt that settled a task."""
        return ""

    def cancel(self, sweep: int, ids: Sequence[str] = ()) -> None:
        self._run("cancel", "--", str(sweep), *ids)

    def fetch(self, sweep: int) -> None:
        self._run("fetch", str(sweep))

    def why_stranded(self, status: Document) -> str | None:
        hosts = status["hosts"]
        if not hosts or any(host["state"] not in ("lost", "unusable") for host in hosts):
            return None
        return "\n".join(["no host can run the tasks", *(f"{host['id']}: {host['problem']}" for host in hosts)])

    def _free_name(self, usual: str) -> str:
        """The name of a live sweep would add the tasks to that."""
        taken = {sweep["name"] for sweep in self._run("status")["sweeps"] if sweep["state"] not in OVER}
        names = (usual if number == 1 else f"{usual}-{number}" for number in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def _run(self, command: str, *words: str, folder: Path | None = None) -> Document:
        """A server that has answered before gets time to come back, as a laptop's network comes and goes."""
        # `wait` also exits with 3 for a sweep that no host could run.
        pauses = list(_PAUSES_FOR_A_SERVER) if self._has_answered and command != "wait" else []
        while True:
            try:
                document = run_command(command, *self._flags, *words, variables=self._variables, folder=folder)
            except ServiceError as error:
                if error.code != COULD_NOT_RUN or not pauses:
                    raise
                time.sleep(pauses.pop(0))
            else:
                self._has_answered = True
                return document


def _flag(name: str, value: Any) -> str | None:
    """The flag of `gleaner submit` that stands for a field of the API, if one is needed."""
    if name == "rerun_changed" and value is False:
        return "--keep"
    # The ssh config is given with the server, and no flags stand for the other two.
    if name in ("ssh_config", "attended", "more_follow") or value is False or value == []:
        return None
    flag = "--" + name.replace("_", "-")
    if value is True:
        return flag
    if name == "max_fails" and value == 0:
        return f"{flag}=none"
    return f"{flag}={','.join(value) if isinstance(value, list) else value}"
