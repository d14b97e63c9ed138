"""Calls share warm interpreters, and those are guests like any other."""

import os
import subprocess
import threading
import time
from pathlib import Path

from support import command, hold, pid_of_held, state_of, tally, wait_until, warm_up, write

import gleaner


def test_an_import_is_paid_for_once_for_each_interpreter(lab):
    write("heavy.py", f"import support\nsupport.tally({str(lab / 'imports')!r})\ndef double(x): return 2 * x\n")
    import heavy

    with gleaner.Executor(hosts="1/local") as executor:
        answers = [executor.submit(lambda x: (heavy.double(x), os.getpid()), x).result() for x in range(8)]
    values, pids = zip(*answers, strict=True)
    assert values == tuple(range(0, 16, 2))
    assert len(set(pids)) < 4
    assert len((lab / "imports").read_text().split()) == 1 + len(set(pids))


def test_an_executor_keeps_its_agent_from_one_sweep_to_the_next():
    with gleaner.Executor() as executor:
        # An agent leads the session of its guests.
        first = executor.submit(os.getsid, 0).result()
        wait_until("its sweep is over", gleaner.sweep().done)
        time.sleep(1)
        assert executor.submit(os.getsid, 0).result() == first
    wait_until("the agent has ended", lambda: state_of(first) is None)


def test_tasks_of_a_sweep_share_an_interpreter_which_ends_with_the_sweep():
    def call(N):
        return {"pid": os.getpid(), "seen": os.environ["GLEANER_PARAM_N"]}

    warm = gleaner.run(call, {"N": range(6)}, hosts="1/local").results()
    assert warm["pid"].nunique() < 4
    assert list(warm["seen"]) == list("012345")
    wait_until("it has ended", lambda: not any(map(state_of, warm["pid"])))
    assert gleaner.run(call, {"N": range(3)}, hosts="1/local", warm=False).results()["pid"].nunique() == 3


def test_a_lent_interpreter_has_the_priority_and_the_group_of_its_task():
    def standing():
        leader = Path(f"/proc/{os.getpgrp()}/cmdline").read_bytes()
        return (
            os.nice(0),
            os.sched_getscheduler(0),
            Path("/proc/self/oom_score_adj").read_text(),
            b"task import" in leader,
        )

    with gleaner.Executor(hosts="1/local") as executor:
        warm_up(executor)
        assert executor.submit(standing).result() == (19, os.SCHED_IDLE, "1000\n", True)


def test_an_owner_evicts_a_lent_interpreter_and_its_call_is_made_again(lab):
    with gleaner.Executor(hosts="1/local") as executor:
        warm_up(executor)
        held = executor.submit(lambda: tally(lab / "made") and hold(lab))
        interpreter = pid_of_held(lab)
        (lab / "no-gleaner.owner").touch()
        wait_until("it is evicted", lambda: state_of(interpreter) is None)
        assert not held.done()
        (lab / "go").touch()
        (lab / "no-gleaner.owner").unlink()
        assert held.result() == "call"
    assert (lab / "made").read_text().split() == ["x", "x"]


def test_a_lent_interpreter_is_paused_with_its_task(lab):
    with gleaner.Executor(hosts="1/local") as executor:
        warm_up(executor)
        held = executor.submit(hold, lab)
        interpreter = pid_of_held(lab)
        # An urgent sweep pauses the guests that are in its way.
        command("submit", "--urgent", "--hosts", "1/local", "--shell", f"until [ -e {lab}/go ]; do sleep 0.1; done")
        wait_until("it is paused", lambda: state_of(interpreter) == "T")
        (lab / "go").touch()
        assert held.result() == "call"


def test_an_idle_interpreter_runs_no_thread_and_soon_ends():
    def leave_a_thread():
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
        return os.getpid(), os.getppid()

    with gleaner.Executor() as executor:
        interpreter, keeper = executor.submit(leave_a_thread).result()
        wait_until("it is stopped, or has ended already", lambda: state_of(interpreter) in ("T", None))
    wait_until("both have ended", lambda: not state_of(interpreter) and not state_of(keeper))


def test_a_process_that_a_call_leaves_behind_is_ended():
    def leave_a_process():
        return subprocess.Popen(["sleep", "600"], start_new_session=True).pid

    with gleaner.Executor() as executor:
        warm_up(executor)
        left = executor.submit(leave_a_process).result()
    assert state_of(left) is None


def test_what_a_lent_interpreter_uses_is_counted_for_its_task():
    def compute(x):
        began = time.process_time()
        memory = bytearray(200 << 20)
        while time.process_time() < began + 0.5:
            memory[::4096] = bytes(len(memory[::4096]))
        return {"pid": os.getpid()}

    results = gleaner.run(compute, {"x": range(3)}, hosts="1/local").results()
    assert results["pid"].nunique() < 3
    assert results["cpu"].between(0.5, 1.4).all()
    assert (results["peak_memory"] > 200 << 20).all()
