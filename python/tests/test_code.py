"""Hosts run the caller's own code as it is now, and no other."""

import importlib
import os
import subprocess
import sys
import sysconfig

import pytest
from support import run_script, write

import gleaner
from gleaner._code import take_snapshot
from gleaner._host.formats import read_code

SEARCH = """
    import gleaner, helper
    def score(x):
        return helper.scale(x) + {offset}
    results = gleaner.run(score, dict(x=[1, 2]), reuse=True).results()
    with gleaner.Executor(reuse=True) as executor:
        print(*results["result"], *results["outcome"], executor.submit(score, 3).result())
"""


def test_no_edit_leaves_a_stale_result():
    write("helper.py", "def scale(x):\n    import deep.factor\n    return x * deep.factor.FACTOR\n")
    write("deep/factor.py", "FACTOR = 10\n")
    assert run_script(SEARCH.format(offset=0)) == "10 20 done done 30\n"
    assert run_script(SEARCH.format(offset=0)) == "10 20 reused reused 30\n"
    write("deep/factor.py", "FACTOR = 20\n")
    assert run_script(SEARCH.format(offset=0)) == "20 40 done done 60\n"
    assert run_script(SEARCH.format(offset=1)) == "21 41 done done 61\n"


def test_a_warm_interpreter_does_not_keep_an_edited_module():
    write("helper.py", "def answer(): return 1\n")
    import helper

    with gleaner.Executor(hosts="1/local") as executor:
        futures = [executor.submit(helper.answer) for _ in range(30)]
        write("helper.py", "def answer(): return 22\n")
        importlib.reload(helper)
        futures.append(executor.submit(helper.answer))
    assert [future.result() for future in futures] == [1] * 30 + [22]


def test_an_edit_that_was_not_reloaded_is_told_of(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write("helper.py", "def answer(): return 1\n")
    import helper

    write("helper.py", "def answer(): return 22\n")
    with gleaner.Executor() as executor, pytest.warns(gleaner.GleanerWarning, match="helper.py has changed since"):
        assert executor.submit(helper.answer).result() == 22


def test_only_the_modules_that_may_be_imported_are_sent(lab):
    write("app/__init__.py", "")
    write("app/main.py", "import json, numpy\nfrom . import near\nfrom .parts.deep import thing\nimport absent\n")
    write("app/near.py", "def load():\n    from ..beyond import no\n    import plugins\n")
    write("app/parts/deep.py", "from ..starred import *\n")
    write("app/starred/__init__.py", "__all__ = ['one']\n")
    write("app/starred/one.py", "")
    write("app/unused.py", "")
    write("plugins/__init__.py", "import importlib\ndef load(name): return importlib.import_module(name)\n")
    write("plugins/by_name.py", "")
    write("keys.py", "TOKEN = 'private'\n")
    importlib.invalidate_caches()
    (lab / "code").write_bytes(take_snapshot(["app.main"], lab).encoded)
    code = read_code("code")
    sent = {name for name in code.modules if not name.startswith(("test_", "conftest", "support", "gleaner"))}
    assert sent == {
        *("app", "app.main", "app.near", "app.parts", "app.parts.deep", "app.starred", "app.starred.one"),
        *("plugins", "plugins.by_name"),
    }
    assert code.packages["numpy"] == importlib.metadata.version("numpy")


def test_a_module_finds_inputs_beside_itself_in_every_task():
    write("tables/__init__.py", "from pathlib import Path\nFILE = Path(__file__).resolve().with_name('rates.txt')\n")
    write("tables/rates.txt", "0.5")

    def read(x):
        import tables

        return tables.FILE.read_text()

    results = gleaner.run(read, range(3), hosts="1/local", inputs="tables/rates.txt").results()
    assert list(results["result"]) == ["0.5"] * 3


def test_a_compiled_module_of_the_callers_is_sent():
    write(
        "fast.c",
        """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fast", "compiled", -1};
        PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&definition); }
        """,
    )
    headers = sysconfig.get_path("include")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", "fast.c", "-o", "fast.so"], check=True)
    import fast

    with gleaner.Executor() as executor:
        assert executor.submit(lambda: (fast.__doc__, os.path.exists("fast.so"))).result() == ("compiled", False)
