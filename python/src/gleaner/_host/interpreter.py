"""The process that makes calls. While it works for a task it is in that task's process group, and so is that guest."""

import contextlib
import faulthandler
import os
import resource
import socket
import sys

from . import calls, channel, formats, versions
from .channel import Job
from .importer import OwnModules

#: An idle interpreter cannot be evicted, so one that has grown beyond this does not stay.
_MOST_IDLE_BYTES = 1 << 30


def main() -> None:
    _, runtime, descriptor = sys.argv
    sys.argv = [""]
    # The runtime's file goes with the folder of the first task, and all of it has been imported.
    sys.path.remove(runtime)
    faulthandler.enable()
    keeper = socket.socket(fileno=int(descriptor))
    keeper.set_inheritable(False)
    modules = OwnModules()
    sys.meta_path.insert(0, modules)
    reported_cpu = 0.0
    while descriptors := socket.recv_fds(keeper, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as task:
            task.set_inheritable(False)
            streams = socket.recv_fds(task, 1, 2)[1]
            job = Job(*channel.receive(task))
            code = formats.read_code(os.path.join(job.folder, job.code))
            if not modules.can_take(code.modules):
                return
            _join(job, streams)
            channel.send(task, channel.JOINED)
            channel.receive(task)

            modules.take(code.modules, import_anew=channel.HAS_FILES in job.flags)
            exit_code = _run(job, code)

            stays = channel.MAY_STAY in job.flags and _is_fit_to_stay()
            if stays:
                _leave(job)
            cpu, peak_bytes = _usage()
            channel.send(task, channel.FINISHED, exit_code, f"{round((cpu - reported_cpu) * 1e6)} {peak_bytes}", stays)
            reported_cpu = cpu
            if not stays:
                return
            # The keeper stops this process when it hears this, so the task has to be told first.
            keeper.sendall(b".")


def _run(job: Job, code: formats.Code) -> int:
    """Gives the task's exit code."""
    try:
        if channel.ANY_VERSIONS not in job.flags:
            versions.check(code.packages)
        return calls.make_all(job)
    except versions.MismatchError as mismatch:
        print(f"error: {mismatch}", file=sys.stderr)
        return formats.HOST_DOES_NOT_MATCH
    finally:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            # A call may have closed or replaced it.
            with contextlib.suppress(AttributeError, ValueError):
                stream.flush()  # type: ignore[union-attr]


def _join(job: Job, streams: list[int]) -> None:
    os.setpgid(0, job.group)
    os.chdir(job.folder)
    os.environ.update(job.variables)
    for number, stream in enumerate(streams, start=1):
        os.dup2(stream, number)
        os.close(stream)
    if channel.IN_PROJECT in job.flags and job.folder not in sys.path:
        sys.path.insert(0, job.folder)


def _leave(job: Job) -> None:
    channel.let_go_of_task()
    for name in job.variables:
        os.environ.pop(name, None)
    os.setpgid(0, 0)


def _is_fit_to_stay() -> bool:
    pairs = ((sys.stdout, sys.__stdout__), (sys.stderr, sys.__stderr__))
    has_own_streams = all(original and stream is original and not original.closed for stream, original in pairs)
    return has_own_streams and not _has_children() and _resident_bytes() < _MOST_IDLE_BYTES


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _resident_bytes() -> int:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


def _usage() -> tuple[float, int]:
    """The seconds of CPU time so far, and the most bytes. Only Linux's figures are used."""
    both = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in both), max(usage.ru_maxrss for usage in both) * 1024
