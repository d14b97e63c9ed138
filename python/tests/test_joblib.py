"""The back end for joblib, on this machine."""

import os
import time

import joblib
import pytest
from joblib import Parallel, delayed
from support import hold, pid_of_held, state_of, tally, wait_until

import gleaner.joblib


def test_calls_run_as_tasks_and_come_back_in_order():
    with joblib.parallel_config(backend="gleaner"):
        assert Parallel()(delayed(pow)(n, exp=2) for n in range(3000)) == [n * n for n in range(3000)]
        assert Parallel()([]) == []
        lazily = Parallel(return_as="generator_unordered")(delayed(abs)(-n) for n in range(20))
        assert sorted(lazily) == list(range(20))
    assert sum(sweep.status()["total"] for sweep in gleaner.sweeps()) in range(1, 300)


def test_a_pool_of_one_slot_is_still_used_and_nested_calls_stay_in_their_slot():
    def nested():
        return os.environ["GLEANER_HOST"], set(Parallel(n_jobs=-1)(delayed(os.getpid)() for _ in range(4))), os.getpid()

    with joblib.parallel_config(backend="gleaner", hosts="1/local"):
        ((host, inner, outer),) = Parallel(n_jobs=-1)([delayed(nested)()])
    assert (host, inner) == ("local", {outer})


def test_n_jobs_counts_the_slots_or_limits_them(lab):
    def call():
        tally(lab / "log", 1)
        time.sleep(0.3)
        tally(lab / "log", -1)

    with joblib.parallel_config(backend="gleaner", hosts="5/local"):
        assert [joblib.effective_n_jobs(n_jobs) for n_jobs in (-1, -2, 3)] == [5, 4, 3]
        Parallel(n_jobs=2)(delayed(call)() for _ in range(6))
    steps = list(map(int, (lab / "log").read_text().split()))
    assert max(sum(steps[:end]) for end in range(len(steps))) <= 2


def test_an_exception_ends_the_other_calls_and_the_back_end_goes_on(lab):
    def fail():
        pid_of_held(lab)
        raise KeyError("absent")

    with joblib.parallel_config(backend="gleaner", hosts="2/local"):
        with pytest.raises(KeyError, match="absent"):
            Parallel()([delayed(hold)(lab), delayed(fail)()])
        assert Parallel()([delayed(abs)(-1)]) == [1]
    wait_until("the other call has ended", lambda: state_of(pid_of_held(lab)) is None)
