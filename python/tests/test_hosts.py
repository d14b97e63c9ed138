"""Calls on ssh hosts that have neither the caller's files nor its packages."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import joblib
import numpy
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from support import command, hold, pid_of_held, wait_until, warm_up, write

import gleaner
import gleaner.joblib


def test_hosts_need_only_python_and_a_large_argument_travels_once(pool, tmp_path):
    write("helper.py", "import gleaner\ndef at(data, words, index): return data[index], words[index]\n")
    import helper

    def look(index, data, words):
        import importlib.util

        if index < 2:
            hold(tmp_path, index)
        has = [name for name in ("pandas", "numpy") if importlib.util.find_spec(name)]
        return helper.at(data, words, index), has, os.environ["GLEANER_HOST"]

    data, words = os.urandom(5_000_000), [f"word {number}" for number in range(100_000)]
    with gleaner.Executor(**pool.options) as executor:
        futures = [executor.submit(look, index, data, words) for index in range(40)]
        # Each host has one slot, so both are at work.
        pid_of_held(tmp_path, 0), pid_of_held(tmp_path, 1)
        (tmp_path / "go").touch()
    answers = [future.result() for future in futures]
    assert [answer[:2] for answer in answers] == [((data[index], words[index]), []) for index in range(40)]
    assert {answer[2] for answer in answers} == {"ws1", "ws2"}
    for host in ("ws1", "ws2"):
        # All that is sent to a host goes through its cache.
        cached = sum(file.stat().st_size for file in (pool.home(host) / ".cache/gleaner/cache").rglob("*"))
        assert 6_000_000 < cached < 7_500_000


def make_wheel(name, version):
    files = {
        f"{name}.py": f"def version(): return {version!r}\n",
        f"{name}-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{name}-{version}.dist-info/RECORD"] = "".join(f"{path},,\n" for path in files)
    with zipfile.ZipFile(f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return wheel.filename


def test_a_mismatch_is_named_and_an_environment_mends_it(pool, lab, monkeypatch):
    zipfile.ZipFile(make_wheel("rates", "1.0")).extractall("installed")
    monkeypatch.syspath_prepend(lab / "installed")
    import rates

    def outcome(**options):
        with gleaner.Executor(hosts="ws1", ssh_config=pool.config, **options) as executor:
            future = executor.submit(rates.version)
        return str(future.exception() or future.result())

    assert re.search(r"ws1 \(.*\) has no module `rates`", outcome())
    assert "ws1 has no /absent/python" in outcome(python="/absent/python")
    # This stands for a host's Python of another version, which a machine need not have.
    older = pool.home("ws1") / "older"
    pretend = "import sys; sys.version_info = (3, 6)"
    write(older, f'#!/bin/sh\nshift 3; code=$1; shift\nexec {sys._base_executable} -c "{pretend}$code" "$@"\n')
    older.chmod(0o755)
    assert re.search(
        rf"ws1 has Python 3\.6 .* the caller has Python 3\.{sys.version_info.minor}", outcome(python="~/older")
    )

    write(".python-version", f"3.{sys.version_info.minor}")
    write("requirements.txt", f"./{make_wheel('rates', '2.0')}")
    assert "has rates 2.0, but the caller has rates 1.0" in outcome(environment="requirements.txt")
    assert outcome(environment="requirements.txt", same_versions=False) == "2.0"
    write("requirements.txt", f"./{make_wheel('rates', '1.0')}")
    assert outcome(environment="requirements.txt") == "1.0"
    with gleaner.Executor(hosts="1/ws1", ssh_config=pool.config, environment="requirements.txt") as executor:
        assert warm_up(executor)


def test_a_host_that_does_not_match_is_named_and_leaves_the_calls_to_one_that_does(pool):
    def call(n):
        # This keeps the matching host busy until the other has had a task.
        wait_until("ws1 has refused", lambda: list(pool_home.glob(".cache/gleaner/kept/*/*")))
        return numpy.sum(n), os.environ["GLEANER_HOST"]

    pool_home = pool.home("ws1")
    options = {"hosts": ["1/ws1", "1/local"], "ssh_config": pool.config}
    words = r"ws1 leaves calls to other hosts: ws1 .* has no module `numpy`"
    with pytest.warns(gleaner.GleanerWarning, match=words), gleaner.Executor(**options) as executor:
        futures = [executor.submit(call, n) for n in range(50)]
    assert [future.result() for future in futures] == [(n, "local") for n in range(50)]
    shutil.rmtree(pool_home / ".cache/gleaner/kept")
    with pytest.warns(gleaner.GleanerWarning, match=words):
        assert set(gleaner.run(call, range(4), **options).results()["host"]) == {"local"}


def test_a_host_with_no_agent_makes_calls_too():
    write("hosts.xml", "<apst><compute><host id='plain' agent='/bin/false'/></compute></apst>")
    with gleaner.Executor(hosts="hosts.xml") as executor:
        assert executor.submit(os.getenv, "GLEANER_HOST").result() == "plain"


def test_an_unreachable_host_is_named(pool):
    write("closed", f"Host nowhere\n ProxyCommand false\n{pool.config.read_text()}")
    with gleaner.Executor(hosts="nowhere", ssh_config="closed") as executor:
        assert "nowhere" in str(executor.submit(abs, 1).exception())
    with pytest.raises(gleaner.SweepError, match="nowhere"):
        gleaner.run(abs, [1], hosts="nowhere", ssh_config="closed")


def test_a_grid_search_and_an_optuna_study_run_on_two_hosts(pool, lab, monkeypatch):
    """They are one test, as it takes most of their time to install scikit-learn on the hosts."""
    compare_grid_search_with_a_local_one(pool)
    assert hosts_that_worked(after=0) == {"ws1", "ws2"}
    latest = gleaner.sweep().number
    follow_the_how_to_page(pool, lab, monkeypatch)
    assert hosts_that_worked(after=latest) == {"ws1", "ws2"}
    # Executors in other folders and processes find the same build.
    assert len(list(pool.home("ws1").glob(".cache/gleaner/environments/**/site-packages/sklearn"))) == 1


def compare_grid_search_with_a_local_one(pool):
    images, digits = load_digits(return_X_y=True)

    def search():
        return GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [1e-4, 1e-3, 1e-2]}, n_jobs=-1).fit(images, digits)

    options = {"hosts": ["1/ws1", "1/ws2"], "ssh_config": pool.config, "environment": "auto"}
    # One host could otherwise be through before the other has built its environment.
    for build in [gleaner.submit(lambda: SVC and None, **options | {"hosts": host}) for host in options["hosts"]]:
        build.wait()
    with joblib.parallel_config(backend="gleaner", **options):
        remote = search()
    with joblib.parallel_config(backend="sequential"):
        local = search()
    for split in range(5):
        assert list(remote.cv_results_[f"split{split}_test_score"]) == list(
            local.cv_results_[f"split{split}_test_score"]
        )
    assert remote.best_params_ == local.best_params_


def hosts_that_worked(after):
    """For executors, in the sweeps that come after that number. joblib's first call only counts the slots."""
    known = command("status", "--all")["sweeps"]
    sweeps = [sweep for sweep in known if sweep["name"].startswith("executor") and sweep["number"] > after]
    rows = (row for sweep in sweeps for row in command("results", str(sweep["number"]))["results"])
    return {row["host"] for row in rows if row["outcome"] == "done" and row["task"] != "calls-1"}


def follow_the_how_to_page(pool, lab, monkeypatch):
    write("../bin/ssh", f'#!/bin/sh\nPATH=${{PATH#*:}} exec ssh -F {pool.config} "$@"\n')
    Path("../bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.with_name('bin')}:{sys.prefix}/bin:{os.environ['PATH']}")
    page = (Path(__file__).parents[2] / "docs/how-to/optuna.md").read_text()
    commands = 0
    for kind, code in re.findall(r"^```(.*)\n((?s:.*?))^```", page, re.MULTILINE):
        if "title=" in kind:
            write(kind.split('"')[1], code)
        for exchange in f"\n{code}".split("\n$ ")[1:] if kind == "console" else []:
            line, *shown = exchange.strip().splitlines()
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            for expected in shown:
                assert re.search(".*".join(map(re.escape, expected.split("..."))), done.stdout), done.stdout
            commands += 1
    assert commands >= 2
