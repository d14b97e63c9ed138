"""The process that the agent starts. It has an interpreter make the calls, and ends as they did.

It starts for every task, so it imports as little as it can.
"""

import os
import socket
import sys
from hashlib import blake2b

from . import channel, formats
from .channel import Job

#: These differ between tasks that can share an interpreter.
_OWN_VARIABLES = ("GLEANER_TASK", "GLEANER_PARAM_", "GLEANER_USAGE", "PWD", "OLDPWD")


def main(runtime: str, attempt: str, flags: str, code: str, calls: str, outcomes: str) -> None:
    variables = {name: value for name, value in os.environ.items() if name.startswith(_OWN_VARIABLES)}
    variables["GLEANER_ATTEMPT"] = attempt
    kind = _kind_of_interpreter(runtime)
    blobs = os.path.join(os.path.dirname(runtime), "blobs")
    all_flags = flags.split(",") + ([channel.MAY_STAY] if kind else [])
    job = Job(os.getpgrp(), os.getcwd(), variables, code, calls, blobs, outcomes, all_flags)
    os.makedirs(os.path.dirname(outcomes), exist_ok=True)
    with open(outcomes, "wb") as file:
        file.write(formats.OUTCOMES_HEADER)

    for address in channel.addresses(kind) if kind else ():
        with socket.socket(socket.AF_UNIX) as connection:
            # A stranger's socket that takes no connections must not hold this task up.
            connection.setblocking(False)
            if connection.connect_ex(address) == 0 and channel.is_own_user(connection):
                connection.setblocking(True)
                if _hand_over(connection, job):
                    sys.exit(_await_calls(connection, job, own_keeper=None))

    from . import keeper

    connection, keeper_pid = keeper.start(os.path.abspath(runtime), kind)
    if not _hand_over(connection, job):
        sys.exit(f"error: {sys.executable} ended before it could make a call")
    sys.exit(_await_calls(connection, job, keeper_pid))


def _kind_of_interpreter(runtime: str) -> str | None:
    """A name that tasks share if they can share an interpreter, or `None` if this one needs its own."""
    # Only an agent gives `GLEANER_USAGE`. A container would be kept open by an interpreter in it.
    if sys.platform != "linux" or "GLEANER_USAGE" not in os.environ or "APPTAINER_CONTAINER" in os.environ:
        return None
    shared = sorted(item for item in os.environ.items() if not item[0].startswith(_OWN_VARIABLES))
    # A process can join only the groups of its own session.
    traits = (sys.executable, os.path.basename(runtime), os.getsid(0), os.readlink("/proc/self/ns/mnt"), shared)
    return blake2b(ascii(traits).encode(), digest_size=16).hexdigest()


def _hand_over(connection: socket.socket, job: Job) -> bool:
    """Says whether the interpreter has taken the job. If not, it has made none of the calls."""
    try:
        socket.send_fds(connection, [b"."], [sys.stdout.fileno(), sys.stderr.fileno()])
        channel.send(connection, *job)
        if channel.receive(connection) != (channel.JOINED,):
            return False
        channel.send(connection, channel.GO)
    except ConnectionError:
        return False
    return True


def _await_calls(connection: socket.socket, job: Job, own_keeper: int | None) -> int:
    """Gives the task's exit code."""
    word, exit_code, *details = channel.receive(connection)
    if word == channel.ENDED:
        return _report_death(job, exit_code)
    usage, stays = details
    if not stays:
        channel.receive(connection)
    if own_keeper is not None and not stays:
        # This adds what the interpreter has used to this process's own figures.
        os.waitpid(own_keeper, 0)
    elif "GLEANER_USAGE" in os.environ:
        with open(os.environ["GLEANER_USAGE"], "w") as file:
            file.write(usage)
    return int(exit_code)


def _report_death(job: Job, exit_code: int) -> int:
    """Blames the call that has no outcome yet. The caller sends those after it again."""
    import resource
    import signal

    if exit_code < 0:
        text = f"the interpreter was killed by signal {-exit_code} ({signal.strsignal(-exit_code)}) during the call"
    else:
        text = f"the interpreter exited with code {exit_code} during the call"
    count = len(formats.read_calls(job.calls))
    # The agent tells by the task's own SIGKILL that memory has run out, and then runs it again.
    may_be_eviction = exit_code == -signal.SIGKILL and count == 1
    if channel.ONE_CALL in job.flags or may_be_eviction:
        print(f"error: {text}", file=sys.stderr, flush=True)
        if exit_code < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.kill(os.getpid(), -exit_code)
        return 1
    outcomes, end = formats.read_outcomes(job.outcomes)
    if len(outcomes) < count:
        with open(job.outcomes, "ab") as file:
            file.truncate(end)
            formats.write_outcome(file, formats.Outcome(formats.DIED, b"", text, 0.0))
    return 0
