"""`run`, `submit` and what they give."""

import math
import os
from datetime import datetime, timedelta
from pathlib import Path

import numpy
import pandas
import pytest
from support import command, hold, pid_of_held, run_script, state_of, tally, wait_until, write

import gleaner


def table(sweep, *columns):
    return sweep.results()[list(columns)].values.tolist()


def test_a_command_takes_a_grid_a_list_and_a_data_frame():
    words = ["echo", "sum={a}{b}"]
    grid = gleaner.run(words, {"a": range(1, 3), "b": numpy.array([3, 4])})
    assert table(grid, "a", "b", "sum") == [[1, 3, 13], [1, 4, 14], [2, 3, 23], [2, 4, 24]]
    assert (grid.name, grid.state) == ("echo", "done")
    rows = [{"a": 1, "b": 3}, {"a": 5, "b": 6}]
    assert table(gleaner.run(words, rows), "sum", "outcome") == [[13, "reused"], [56, "done"]]
    assert table(gleaner.run(words, pandas.DataFrame(rows), reuse=False), "outcome") == [["done"], ["done"]]
    shell = gleaner.run("echo loss=nan; echo code=$(({x} * 2))", [4])
    assert table(shell, "x", "code") == [[4, 8]]
    assert math.isnan(shell.results()["loss"][0])


def test_a_command_divides_a_range_and_a_file():
    gleaner.run(["seq", "{first}", "{last}"], split_range=range(1, 501), stdout="numbers")
    gleaner.run("paste - -", split="numbers", record_lines=2, max_chunk=100, stdout="pairs")
    assert Path("pairs").read_text() == "".join(f"{odd}\t{odd + 1}\n" for odd in range(1, 501, 2))


def test_a_value_stays_text_whatever_it_holds():
    texts = [
        "a b",
        "it's",
        '"',
        "1..9",
        "a,b",
        "{x}",
        "${HOME}",
        "$(touch owned)",
        "<&>",
        "two\nlines",
        "#",
        "é",
        "007",
    ]
    rows = [{"n": n, "text": text} for n, text in enumerate(texts)]
    shell = gleaner.run("printf %s {text} > out/{n}", rows, outputs="out/{n}")
    gleaner.run(["printf", "%s", "{text}${HOME}"], rows, stdout="printed/{n}")
    assert list(shell.results()["text"]) == texts
    for n, text in enumerate(texts):
        assert Path(f"out/{n}").read_text() == text
        assert Path(f"printed/{n}").read_text() == text + "${HOME}"


def test_a_missing_cell_leaves_an_optional_word_out():
    frame = pandas.DataFrame({"name": ["a", "b"], "extra": ["yes", None], "count": pandas.array([None, 2])})
    sweep = gleaner.run(["echo", "{name}", "--extra={extra:opt}", "-n{count:opt}"], frame)
    assert [sweep.logs(task)[0] for task in sweep.results()["task"]] == ["a --extra=yes\n", "b -n2\n"]


def test_a_function_gets_its_parameters_as_objects_and_its_values_are_columns():
    def fit(rate, layers, label, data):
        return {"loss": rate * sum(layers), "host": label, "weights": data[:2]}

    grid = {"rate": [0.5], "layers": [(1, 2), (3,)], "label": "007", "data": [numpy.arange(100_000)]}
    sweep = gleaner.run(fit, grid)
    assert table(sweep, "rate", "layers", "label", "data", "loss", "value.host", "host") == [
        [0.5, (1, 2), "007", "<ndarray (100000,)>", 1.5, "007", "local"],
        [0.5, (3,), "007", "<ndarray (100000,)>", 1.5, "007", "local"],
    ]
    assert list(sweep.results()["weights"][0]) == [0, 1]
    assert len(os.listdir(".gleaner-python/blobs")) == 1
    assert sweep.name == "fit"
    assert [row["values"]["loss"] for row in command("results", "fit")["results"]] == [1.5, 1.5]
    assert table(gleaner.run(lambda n: -n, [1, 2]), "x", "result") == [[1, -1], [2, -2]]
    assert table(gleaner.run(lambda: "alone"), "result") == [["alone"]]


def test_a_function_runs_again_unless_reuse_is_asked_for(lab):
    def call(x):
        return tally(lab / "made", x)

    for values, options, made in [
        ([1, 1], {}, "11"),
        ([1, 1], {}, "11"),
        ([1, 2], {"reuse": True}, "12"),
        ([3, 2, 1, 1], {"reuse": True}, "13"),
    ]:
        write("made", "")
        assert list(gleaner.run(call, values, **options).results()["result"]) == values
        assert "".join(sorted(Path("made").read_text().split())) == made


def test_failures_are_rows_with_a_warning_and_no_result_at_all_is_an_error():
    def call(x):
        return os.abort() if x == 2 else 1 / x

    with pytest.warns(gleaner.GleanerWarning, match="1 of 3 done, 2 failed"):
        results = gleaner.run(call, [0, 1, 2]).results()
    assert list(results["outcome"]) == ["failed", "done", "failed"]
    assert results["error"][0] == "ZeroDivisionError: division by zero"
    assert "abort" in results["error"][2].lower()
    with pytest.raises(gleaner.SweepError, match=r"(?s)else 1 / x.*ZeroDivisionError") as raised:
        gleaner.run(call, [0])
    assert raised.value.sweep.state == "failed"


def test_a_live_sweep_has_a_forecast_and_results_so_far_and_can_be_cancelled(lab):
    def call(x):
        return x if x == 0 else hold(lab)

    deadline = datetime.now() + timedelta(days=30)
    sweep = gleaner.submit(call, range(4), hosts="1/local", cost=timedelta(minutes=1), deadline=deadline)
    interpreter = pid_of_held(lab)
    forecast = sweep.forecast()
    assert 0 < forecast.p10 <= forecast.p50 <= forecast.p90
    assert 0 <= forecast.deadline_probability <= 1
    assert {"running", "waiting"} <= set(sweep.results()["outcome"])
    with pytest.raises(TimeoutError):
        sweep.wait(timeout=0.01)
    sweep.cancel()
    assert sweep.wait().state == "cancelled"
    assert state_of(interpreter) is None
    assert sweep.forecast().p50 == 0
    sweep.cancel()


def test_a_sweep_with_no_cost_says_why_it_has_no_forecast(lab):
    forecast = gleaner.submit(lambda: hold(lab)).forecast()
    assert forecast.p50 is None
    assert forecast.reason


def test_a_sweep_outlasts_its_process_and_the_service(lab):
    with pytest.raises(gleaner.ServiceError, match="no sweep"):
        gleaner.sweep()
    run_script(f"""
        import gleaner, os, time
        def later(x):
            while not os.path.exists({str(lab / "go")!r}):
                time.sleep(0.05)
            return dict(square=x * x)
        gleaner.submit(later, dict(x=[2, 3]))
    """)
    command("shutdown")
    (lab / "go").touch()
    os.chdir("/")
    assert table(gleaner.sweep("later").wait(), "x", "square") == [[2, 4], [3, 9]]
    assert [sweep.number for sweep in gleaner.sweeps()] == [gleaner.sweep().number] == [gleaner.sweep(1).number]


def test_two_live_sweeps_of_one_function_stay_apart(lab):
    first, second = (gleaner.submit(lambda name: hold(lab, name), [name]) for name in "ab")
    (lab / "go").touch()
    assert [table(sweep.wait(), "result") for sweep in (first, second)] == [[["a"]], [["b"]]]


@pytest.mark.parametrize("way", [{"project": True}, {"in_place": True}, {"inputs": "data", "outputs": "out/{x}"}])
def test_a_function_reads_and_writes_files(way):
    def copy(x):
        os.makedirs("out", exist_ok=True)
        return Path(f"out/{x}").write_text(Path("data/in").read_text() * x)

    write("data/in", "ab")
    assert table(gleaner.run(copy, {"x": [1, 2]}, **way), "result") == [[2], [4]]
    assert Path("out/2").read_text() == "abab"


def test_an_edited_input_of_a_command_needs_a_decision():
    write("in.txt", "n=1")
    gleaner.run(["cat", "in.txt"])
    write("in.txt", "n=22")
    with pytest.raises(gleaner.ServiceError, match=r"in\.txt` has changed.*rerun_changed=True"):
        gleaner.run(["cat", "in.txt"])
    assert table(gleaner.run(["cat", "in.txt"], rerun_changed=True), "n") == [[22]]


def test_a_result_that_was_removed_is_named():
    sweep = gleaner.run(abs, [-1])
    next(Path(".gleaner-python/outcomes").iterdir()).unlink()
    with pytest.raises(gleaner.GleanerError, match="is gone"):
        sweep.results()


@pytest.mark.parametrize(
    ("work", "params", "options", "words"),
    [
        (["echo"], {"x": []}, {}, "`x` has no values"),
        (["echo"], [], {}, "no rows"),
        (["echo"], "abc", {}, "a dict of lists"),
        (["echo"], {"a b": [1]}, {}, "cannot name a parameter"),
        (["echo", "{x}"], ["a\0"], {}, "cannot hold the character"),
        ([], None, {}, "a function, shell text or a list"),
        (["echo"], None, {"memory": 8}, "give a unit"),
        (["echo"], None, {"hosts": []}, "`hosts` is empty"),
        (["echo"], None, {"timeout": "soon"}, "soon"),
        (["echo"], None, {"warm": False}, "is for functions"),
        (["echo"], None, {"folder": "absent"}, "no folder"),
        (abs, [1], {"environment": "absent.txt"}, "absent.txt"),
    ],
)
def test_bad_input_is_named(work, params, options, words):
    with pytest.raises((TypeError, ValueError, OSError, gleaner.ServiceError), match=words):
        gleaner.submit(work, params, **options)
    assert gleaner.sweeps() == []


def test_a_state_folder_that_cannot_be_used_is_named(monkeypatch):
    write("file", "")
    with monkeypatch.context() as patch:
        patch.setenv("GLEANER_HOME", "file/state")
        with pytest.raises(gleaner.ServiceError, match="as the state folder"):
            gleaner.sweeps()


def test_a_long_state_folder_has_its_socket_elsewhere(lab, monkeypatch):
    monkeypatch.setenv("GLEANER_HOME", str(lab / ("long" * 30)))
    sweep = gleaner.submit(["true"])
    wait_until("it is done", sweep.done)
    assert sweep.state == "done"
