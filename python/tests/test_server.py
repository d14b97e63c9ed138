"""The service is on an ssh server, which has none of the caller's files."""

import os
import subprocess
from pathlib import Path

import pytest
from support import command, hold, pid_of_held, tally, wait_until, write

import gleaner


@pytest.fixture
def server(pool, monkeypatch):
    """It is `ws1`, whose tasks run on itself."""
    # The path of a Unix socket has to be short.
    master = f"ControlMaster auto\nControlPath /tmp/gleaner-test-{os.getpid()}\nControlPersist 60\n"
    pool.config.write_text(master + pool.config.read_text())
    monkeypatch.setenv("GLEANER_SERVER", "ws1")
    monkeypatch.setenv("GLEANER_SERVER_CONFIG", str(pool.config))
    yield
    command("shutdown")
    subprocess.run(["ssh", "-F", pool.config, "-O", "exit", "ws1"], capture_output=True)
    monkeypatch.delenv("GLEANER_SERVER")
    assert gleaner.sweeps() == []


def test_sweeps_run_on_the_server_and_their_results_come_here(server, tmp_path):
    write("helper.py", "def scale(x): return 10 / x\n")
    import helper

    with pytest.warns(gleaner.GleanerWarning, match="ZeroDivisionError"):
        gleaner.run(helper.scale, {"x": [0, 2]}, max_fails=0, deadline="8h", priority=1)
    results = gleaner.sweep("scale").results()
    assert (results["result"][1], results["error"][0]) == (5, "ZeroDivisionError: division by zero")

    sweep = gleaner.run("echo n={x} | tee out/{x}", [1, 2], outputs="out/{x}", rerun_changed=False)
    assert (list(sweep.results()["n"]), Path("out/2").read_text()) == ([1, 2], "n=2\n")

    live = gleaner.submit(lambda: hold(tmp_path), cost="1h")
    pid_of_held(tmp_path)
    assert live.forecast().p50 > 0
    live.cancel()
    assert live.wait().state == "cancelled"
    assert [sweep.name for sweep in gleaner.sweeps()] == ["scale", "echo", "lambda"]


def test_an_executor_works_through_the_server_and_outlasts_a_lost_connection(server, pool, tmp_path, lab, capsys):
    with gleaner.Executor() as executor:
        held = executor.submit(hold, tmp_path)
        assert list(executor.map(lambda n, data: n + len(data), range(100), [bytes(10**6)] * 100))[-1] == 10**6 + 99
        config = pool.config.read_text()
        pool.config.write_text(f"ControlPath none\nProxyCommand sh -c 'touch {tmp_path}/refused'\n{config}")
        wait_until("a login has failed", (tmp_path / "refused").exists)
        pool.config.write_text(config)
        (tmp_path / "go").touch()
        executor.submit(print, "from afar").result()
    assert (held.result(), capsys.readouterr().out) == ("call", "from afar\n")

    for _ in range(2):
        with gleaner.Executor(reuse=True) as executor:
            assert executor.submit(lambda: tally(tmp_path / "made", "good")).result() == "good"
            assert executor.submit(lambda: int(tally(tmp_path / "made", "bad"))).exception()
    assert (tmp_path / "made").read_text().split() == ["good", "bad", "bad"]
    assert [path.name for path in lab.iterdir()] == [".gleaner-python"]


def test_a_server_out_of_reach_is_an_error_and_nothing_runs_here():
    write("config", "ProxyCommand false\n")
    with pytest.raises(gleaner.ServiceError, match="nowhere"):
        gleaner.run(["true"], server="nowhere", ssh_config="config")
    with gleaner.Executor(server="nowhere", ssh_config="config") as executor:
        assert "nowhere" in str(executor.submit(abs, 1).exception())
    assert gleaner.sweeps() == []
