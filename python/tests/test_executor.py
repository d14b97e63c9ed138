"""`Executor` keeps the promises of `concurrent.futures`."""

import asyncio
import concurrent.futures
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy
import pytest
from support import command, hold, pid_of_held, run_script, state_of, tally, wait_until, write

import gleaner


def test_it_takes_lambdas_closures_classes_and_keywords():
    offset = 10

    class Point:
        def __init__(self, x):
            self.x = x

    with gleaner.Executor() as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        assert executor.submit(lambda x, fn=0: x + fn + offset, 1, fn=2).result() == 13
        moved = executor.submit(lambda point: Point(point.x + 1), Point(1)).result()
        assert (type(moved), moved.x) == (Point, 2)
        assert list(executor.map(pow, [2, 3], [3, 2], chunksize=5)) == [8, 9]

        async def through_asyncio():
            return await asyncio.get_running_loop().run_in_executor(executor, abs, -4)

        assert asyncio.run(through_asyncio()) == 4
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_each_of_thousands_of_short_calls_is_made_once_and_they_share_tasks(lab):
    with gleaner.Executor() as executor:
        assert list(executor.map(tally, [lab / "made"] * 3000, range(3000))) == list(range(3000))
    assert sorted(map(int, (lab / "made").read_text().split())) == list(range(3000))
    assert sum(sweep["total"] for sweep in command("status", "--all")["sweeps"]) < 300


def test_an_exception_comes_back_with_its_remote_traceback():
    output = run_script("""
        import traceback, gleaner
        def divide(x):
            return 1 / x  # the line at fault
        with gleaner.Executor() as executor:
            error = executor.submit(divide, 0).exception()
        print(type(error).__name__, type(error.__cause__).__name__, "".join(traceback.format_exception(error)))
    """)
    assert output.startswith("ZeroDivisionError RemoteError")
    assert 'script.py", line 4, in divide\n    return 1 / x  # the line at fault' in output
    assert "on local" in output


def test_what_cannot_be_pickled_fails_only_its_own_call():
    class OddError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def raise_odd():
        raise OddError("this", "that")

    with gleaner.Executor() as executor:
        argument, value = executor.submit(id, threading.Lock()), executor.submit(threading.Lock)
        odd, leaving, fine = executor.submit(raise_odd), executor.submit(sys.exit, 3), executor.submit(abs, -1)
    assert "cannot pickle" in str(argument.exception())
    assert "its value cannot be pickled" in "".join(traceback.format_exception(value.exception()))
    assert isinstance(odd.exception(), gleaner.RemoteError)
    assert "OddError: this and that" in str(odd.exception())
    assert (leaving.exception().code, fine.result()) == (3, 1)


def test_a_call_that_kills_its_interpreter_fails_alone(lab):
    def call(number):
        tally(lab / "made", number)
        if number == 500:
            os._exit(7)
        if number in (600, 700):
            os.kill(os.getpid(), signal.SIGSEGV if number == 600 else signal.SIGKILL)
        return number

    with gleaner.Executor() as executor:
        futures = [executor.submit(call, number) for number in range(1000)]
    failed = {number: future.exception() for number, future in enumerate(futures) if future.exception()}
    assert list(failed) == [500, 600, 700]
    assert all(isinstance(error, gleaner.CallError) for error in failed.values())
    for number, words in [(500, "exited with code 7"), (600, "signal 11"), (700, "signal 9")]:
        assert words in str(failed[number])
    assert all(future.result() == number for number, future in enumerate(futures) if number not in failed)
    assert sorted(map(int, (lab / "made").read_text().split())) == list(range(1000))


def test_a_call_that_forks_or_changes_folder_does_not_disturb_the_next():
    def call(number):
        os.chdir("/")
        if number % 50 == 7 and (child := os.fork()):
            os.waitpid(child, 0)
        return number, len(bytes(100_000) + large)

    large = bytes(300_000)
    with gleaner.Executor() as executor:
        assert list(executor.map(call, range(200))) == [(number, 400_000) for number in range(200)]


def test_calls_that_turn_out_long_are_spread_over_the_slots_again(lab):
    def call(number):
        if number in (1000, 1001):
            time.sleep(2.1)
        return os.environ["GLEANER_TASK"]

    with gleaner.Executor() as executor:
        tasks = list(executor.map(call, range(1100)))
    assert len({tasks[1000], tasks[1001], tasks[1002]}) == 3


def test_a_call_can_be_cancelled_until_it_begins(lab):
    with gleaner.Executor(hosts="1/local") as executor:
        first = executor.submit(hold, lab)
        others = [executor.submit(tally, lab / "made", number) for number in range(12)]
        wait_until("the first runs", first.running)
        assert not first.cancel()
        # The first of these waits in the service, and the last has not been sent.
        assert all(future.cancel() for future in others[:5] + others[6:])
        done, _ = concurrent.futures.wait(others, timeout=0)
        assert len(done) == 11
        with pytest.raises(TimeoutError):
            first.result(timeout=0.01)
        (lab / "go").touch()
        assert set(concurrent.futures.as_completed([first, *others])) == {first, *others}
    assert (first.result(), (lab / "made").read_text()) == ("call", "5\n")


def test_every_future_ends_when_cancels_race_with_the_dispatcher(lab):
    chance = random.Random(1)
    with gleaner.Executor(timeout="1h") as executor:
        futures = []
        for number in range(150):
            futures.append(executor.submit(tally, lab / "made", number))
            time.sleep(chance.random() / 100)
            chosen = chance.choice(futures[-8:])
            assert chosen.cancel() == chosen.cancelled()
    assert not concurrent.futures.wait(futures, timeout=0).not_done
    kept = [number for number, future in enumerate(futures) if not future.cancelled()]
    assert [futures[number].result() for number in kept] == kept
    assert 0 < len(kept) < 150


def test_a_short_call_does_not_wait_for_a_long_one(lab):
    with gleaner.Executor(hosts="2/local") as executor:
        long, short = executor.submit(hold, lab), executor.submit(abs, -1)
        assert next(concurrent.futures.as_completed([long, short])) is short
        (lab / "go").touch()


def test_shutdown_can_cancel_what_has_not_begun(lab):
    executor = gleaner.Executor(hosts="1/local")
    futures = [executor.submit(hold, lab), *(executor.submit(tally, lab / "made") for _ in range(20))]
    pid_of_held(lab)
    executor.shutdown(wait=False, cancel_futures=True)
    (lab / "go").touch()
    executor.shutdown()
    assert futures[0].result() == "call"
    assert all(future.cancelled() for future in futures[1:])
    assert not (lab / "made").exists()


def test_max_workers_limits_the_calls_that_run_at_once(lab):
    def call(number):
        tally(lab / "log", "in")
        time.sleep(0.2)
        tally(lab / "log", "out")

    with gleaner.Executor(1, hosts="2/local") as executor:
        list(executor.map(call, range(4)))
    assert (lab / "log").read_text().split() == ["in", "out"] * 4


def test_a_timeout_ends_one_call(lab):
    with gleaner.Executor(timeout=3) as executor:
        slow, quick = executor.submit(hold, lab), executor.submit(abs, -1)
    assert isinstance(slow.exception(), gleaner.CallError)
    assert "timed out" in str(slow.exception())
    assert quick.result() == 1
    assert state_of(pid_of_held(lab)) is None


def test_arguments_are_taken_as_they_are_at_submit_and_each_call_has_its_own():
    def spoil(array, same):
        array += 1
        return array is same, array[0]

    array = numpy.zeros(100_000)
    with gleaner.Executor(hosts="1/local") as executor:
        futures = [executor.submit(spoil, array, array) for _ in range(20)]
        array += 5
        futures.append(executor.submit(spoil, array, array))
    assert [future.result() for future in futures] == [(True, 1)] * 20 + [(True, 6)]


def test_what_calls_print_is_passed_on(capsys):
    with gleaner.Executor() as executor:
        executor.submit(lambda: sys.stdout.close()).result()
        for word in ("first", "second"):
            executor.submit(lambda word: print(word) or print(word.upper(), file=sys.stderr), word).result()
    assert capsys.readouterr() == ("first\nsecond\n", "FIRST\nSECOND\n")


def test_a_call_is_made_again_unless_reuse_is_asked_for(lab):
    def call(fails):
        tally(lab / "made", fails)
        return 1 / (not fails)

    for options, made in [({}, 2), ({}, 2), ({"reuse": True}, 1), ({"reuse": True}, 0)]:
        write("made", "")
        with gleaner.Executor(**options) as executor:
            futures = [executor.submit(call, fails) for fails in (False, False, True)]
        assert [future.result() for future in futures[:2]] == [1, 1]
        assert isinstance(futures[2].exception(), ZeroDivisionError)
        # An exception is never reused.
        assert sorted((lab / "made").read_text().split()) == ["False"] * made + ["True"]


def test_an_edited_input_is_not_reused():
    for text in ("old", "new"):
        write("data.txt", text)
        with gleaner.Executor(inputs="data.txt", reuse=True) as executor:
            assert executor.submit(lambda: Path("data.txt").read_text()).result() == text


def test_calls_outlast_a_kill_of_the_service(lab):
    with gleaner.Executor(hosts="2/local") as executor:
        held = executor.submit(lambda: tally(lab / "made", "held") and hold(lab))
        pid_of_held(lab)
        futures = [executor.submit(tally, lab / "made", number) for number in range(300)]
        futures[0].result()
        os.kill(json.loads(Path(os.environ["GLEANER_HOME"], "service.lock").read_text())["pid"], signal.SIGKILL)
        assert [future.result() for future in futures] == list(range(300))
        command("shutdown")
        (lab / "go").touch()
    assert held.result() == "call"
    assert sorted((lab / "made").read_text().split()) == sorted(["held", *map(str, range(300))])


def test_cancelling_its_sweep_from_outside_fails_the_call(lab):
    with gleaner.Executor() as executor:
        held = executor.submit(hold, lab)
        pid_of_held(lab)
        command("cancel")
        assert "cancelled" in str(held.exception())
        assert executor.submit(abs, -1).result() == 1


def test_a_process_waits_for_its_calls_and_leaves_no_files(lab, monkeypatch):
    (lab / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(lab / "temporary"))
    output = run_script("""
        import gleaner
        future = gleaner.Executor().submit(len, bytes(1_000_000))
        future.add_done_callback(lambda future: print(future.result()))
    """)
    assert output == "1000000\n"
    assert sorted(path.name for path in lab.rglob("*")) == ["script.py", "temporary"]


def test_ctrl_c_ends_the_calls(lab):
    write(
        "script.py",
        f"""
        import signal, sys
        sys.path.append({os.path.dirname(__file__)!r})
        import gleaner, support
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with gleaner.Executor() as executor:
            executor.submit(support.hold, {str(lab)!r}).result()
        """,
    )
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE) as script:
        interpreter = pid_of_held(lab)
        script.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in script.communicate()[1]
    wait_until("the call has ended", lambda: state_of(interpreter) is None)
    wait_until("its sweep is cancelled", lambda: command("status", "1")["state"] == "cancelled")


def test_bad_options_are_named():
    with pytest.raises(TypeError, match="there is no option `host`; did you mean `hosts`"):
        gleaner.Executor(host="ws1")
    with pytest.raises(ValueError, match="hosts are given as"):
        gleaner.Executor(["ws1"])
    with gleaner.Executor(inputs="absent.csv") as executor:
        assert "absent.csv" in str(executor.submit(abs, 1).exception())
    with gleaner.Executor(setup="echo no licence >&2; false", hosts="local") as executor:
        assert "no licence" in str(executor.submit(abs, 1).exception())
