"""What a task says to its interpreter and the keeper, over a Unix socket.

| From        | Message                                       | Meaning                                               |
|-------------|-----------------------------------------------|-------------------------------------------------------|
| Task        | Its standard streams, and then a `Job`        |                                                       |
| Interpreter | `JOINED`                                      | It is in the task's process group.                    |
| Task        | `GO`                                          | The task is not paused, so no pause has been missed.  |
| Interpreter | `FINISHED`, exit code, usage, whether it stays | It has made the calls.                                |
| Keeper      | `ENDED`, exit code                            | The interpreter has gone, at whatever point.          |
"""

import marshal
import os
import socket
import struct
from collections import namedtuple
from collections.abc import Iterator

JOINED = "joined"
GO = "go"
FINISHED = "finished"
ENDED = "ended"

#: `group`, `folder` and `variables` are the task's. `code`, `calls`, `blobs` and `outcomes` are paths in its folder.
#: `flags` are among those below.
Job = namedtuple("Job", "group folder variables code calls blobs outcomes flags")
#: The task stands for one call. It prints what that returns, and fails if it raises.
ONE_CALL = "one-call"
#: The task has files of the user's, which a module may look for as it is imported.
HAS_FILES = "has-files"
#: Modules may also be imported from the task's folder.
IN_PROJECT = "in-project"
ANY_VERSIONS = "any-versions"
MAY_STAY = "may-stay"

_LENGTH = struct.Struct("I")
_CREDENTIALS = struct.Struct("iII")
_MOST_INTERPRETERS = 256


def send(connection: socket.socket, *message: object) -> None:
    data = marshal.dumps(message)  # type: ignore[arg-type]
    connection.sendall(_LENGTH.pack(len(data)) + data)


def receive(connection: socket.socket) -> tuple:  # type: ignore[type-arg]
    """Raises `ConnectionError` if the other end has gone."""
    (length,) = _LENGTH.unpack(_receive_exactly(connection, _LENGTH.size))
    return tuple(marshal.loads(_receive_exactly(connection, length)))


def _receive_exactly(connection: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        more = connection.recv(length - len(data))
        if not more:
            raise ConnectionResetError
        data += more
    return data


def addresses(kind: str) -> Iterator[str]:
    """Where idle interpreters of this kind are found. Linux's abstract addresses leave no file behind."""
    return (f"\0gleaner-{kind}-{number}" for number in range(_MOST_INTERPRETERS))


def is_own_user(connection: socket.socket) -> bool:
    """Any user can use an abstract address, so each end checks the other before it sends or reads anything."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    user: int = _CREDENTIALS.unpack(credentials)[1]
    return user == os.geteuid()


def let_go_of_task() -> None:
    """Gives up a task's folder and streams. The agent would take whatever holds them for a leftover of that task."""
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    os.close(nothing)
