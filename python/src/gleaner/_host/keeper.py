"""The parent of an interpreter. It lends that to one task after another, and says how it ended.

Between tasks the interpreter is stopped, so that no thread of it can compute outside a slot.
"""

import contextlib
import os
import select
import signal
import socket
import sys
import time

from . import channel

_IDLE_SECONDS = 5.0
_SECONDS_TO_EXIT = 2.0
_POLL_SECONDS = 0.1
_START = (
    "import sys; sys.path[:] = [sys.argv[1], *filter(None, sys.path)]; "
    "from _gleaner_host.interpreter import main; main()"
)


def start(runtime: str, kind: str | None) -> tuple[socket.socket, int]:
    """Gives a connection to a new interpreter, and its keeper's pid. With a `kind`, later tasks can find it."""
    task_end, keeper_end = socket.socketpair()
    pid = os.fork()
    if pid != 0:
        keeper_end.close()
        return task_end, pid
    try:
        task_end.close()
        _Keeper(runtime, kind).serve(keeper_end)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        # The keeper must never go on with the code of the task that it was forked from.
        os._exit(0)


class _Keeper:
    def __init__(self, runtime: str, kind: str | None) -> None:
        self._kind = kind
        self._exit_code: int | None = None
        self._control, theirs = socket.socketpair()
        with theirs:
            theirs.set_inheritable(True)
            # What a call leaves running must not look like a keeper to the agent.
            variables = {name: value for name, value in os.environ.items() if name != "GLEANER_WARM"}
            command = [sys.executable, "-c", _START, runtime, str(theirs.fileno())]
            self._pid = os.posix_spawn(sys.executable, command, variables)
        if kind:
            os.setpgid(0, 0)
            channel.let_go_of_task()
            # A stopped interpreter would not act on the TERM with which an agent ends, and so would hold that up.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def serve(self, first_task: socket.socket) -> None:
        task: socket.socket | None = first_task
        try:
            while task:
                with task:
                    if not self._lend(task):
                        return
                os.kill(self._pid, signal.SIGSTOP)
                task = self._await_task()
                os.kill(self._pid, signal.SIGCONT)
        finally:
            self._dismiss()

    def _lend(self, task: socket.socket) -> bool:
        """Returns when the interpreter is through with the task, and says whether it stays."""
        socket.send_fds(self._control, [b"."], [task.fileno()])
        watched = select.poll()
        watched.register(self._control, select.POLLIN)
        watched.register(task, select.POLLHUP)
        # A process that a call has forked can hold the sockets open, so they alone do not show that it has ended.
        while not self._has_ended():
            ready = dict(watched.poll(_POLL_SECONDS * 1000))
            if self._control.fileno() in ready:
                with contextlib.suppress(ConnectionError):
                    if self._control.recv(1):
                        return True
                self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            # A task also goes just before its interpreter says that it stays.
            elif ready and not select.select([self._control], [], [], _SECONDS_TO_EXIT)[0]:
                os.kill(self._pid, signal.SIGKILL)
                return False
        with contextlib.suppress(ConnectionError):
            channel.send(task, channel.ENDED, self._exit_code)
        return False

    def _await_task(self) -> socket.socket | None:
        """`None` if none comes in time."""
        assert self._kind
        deadline = time.monotonic() + _IDLE_SECONDS
        with socket.socket(socket.AF_UNIX) as listener:
            if not any(_binds(listener, address) for address in channel.addresses(self._kind)):
                return None
            listener.listen()
            while select.select([listener], [], [], max(deadline - time.monotonic(), 0))[0]:
                task, _ = listener.accept()
                if channel.is_own_user(task):
                    return task
                task.close()
                if time.monotonic() > deadline:
                    break
        return None

    def _has_ended(self) -> bool:
        if self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid != 0:
                self._exit_code = os.waitstatus_to_exitcode(status)
        return self._exit_code is not None

    def _dismiss(self) -> None:
        self._control.close()
        if not self._has_ended():
            os.kill(self._pid, signal.SIGCONT)
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while not self._has_ended():
            if time.monotonic() > deadline:
                os.kill(self._pid, signal.SIGKILL)
            time.sleep(_POLL_SECONDS)


def _binds(listener: socket.socket, address: str) -> bool:
    try:
        listener.bind(address)
    except OSError:
        return False
    return True
