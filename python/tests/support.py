"""Helpers of the tests. Hosts get this module too, so it imports nothing that they lack."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path


def wait_until(what, condition):
    """Gives the condition's value."""
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.02)
    return value


def hold(folder, name="call"):
    """A call that says that it has begun, and then waits for the file `go`."""
    began = Path(folder, f"began-{name}")
    Path(f"{began}.new").write_text(str(os.getpid()))
    os.rename(f"{began}.new", began)
    wait_until("the test lets it go on", Path(folder, "go").exists)
    return name


def pid_of_held(folder, name="call"):
    began = Path(folder, f"began-{name}")
    wait_until(f"{name} has begun", began.exists)
    return int(began.read_text())


def tally(file, word="x"):
    """Notes that a call was made."""
    with open(file, "a") as opened:
        opened.write(f"{word}\n")
    return word


def state_of(pid):
    """The letter that `ps` would show, or `None` if the process has ended."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else state


def command(*words):
    """Runs the wheel's `gleaner`, and gives its document."""
    done = subprocess.run([Path(sys.prefix, "bin/gleaner"), "--json", *words], capture_output=True, text=True)
    return json.loads(done.stdout)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))


def run_script(text):
    """Runs it in a Python of its own, and gives what it prints."""
    write("script.py", text)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def warm_up(executor):
    """Gives the pid of an interpreter that has been lent to a second task.

    On a busy machine it can time out between two calls, hence the tries.
    """
    pids = [executor.submit(os.getpid).result()]
    for _ in range(10):
        pids.append(executor.submit(os.getpid).result())
        if pids[-1] == pids[-2]:
            return pids[-1]
    raise AssertionError(f"no interpreter was used twice: {pids}")
