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


def test_what_the_program_sets_in_its_module_reaches_hosts_and_counts_for_reuse():
    write("config.py", "RATE = 1\nTABLE = {'v': 0}\nNAMES = []\ndef read(): return RATE, TABLE['v'], NAMES\n")
    write("plugin.py", "import config\nconfig.NAMES.append('once')\ndef read(): return config.read()\n")
    write("driver.py", "import config, plugin\ndef tune(): config.RATE = 0.5\ndef read(): return plugin.read()\n")
    script = """
        import gleaner, config, driver, plugin
        with gleaner.Executor(reuse=True) as executor:
            futures = [executor.submit(plugin.read)]
            config.TABLE["v"] = 2
            futures.append(executor.submit(plugin.read))
            driver.tune()
            futures.append(executor.submit(driver.read))
        print(*(future.result() for future in futures))
    """
    assert run_script(script) == "(1, 0, ['once']) (1, 2, ['once']) (0.5, 2, ['once'])\n"


def test_a_setting_that_cannot_be_sent_gives_a_warning(tmp_path):
    write("places.py", "DATA = None\n")
    import places

    places.DATA = object()
    with pytest.warns(gleaner.GleanerWarning, match="places.DATA is not what its file says"):
        take_snapshot(["places"], tmp_path)


def test_calls_draw_other_numbers_from_imported_random_functions():
    from random import gauss, random

    from numpy.random import rand

    with gleaner.Executor(hosts="1/local") as executor:
        draws = list(executor.map(lambda _: (random(), gauss(), rand()), range(5)))
    assert len({number for draw in draws for number in draw}) == 15


def test_a_package_finds_its_data_with_importlib():
    write("stock/__init__.py", "")
    write("stock/d.txt", "data")
    script = """
        import gleaner, importlib.resources, pkgutil, stock
        def read():
            return (importlib.resources.files(stock) / "d.txt").read_text(), pkgutil.get_data("stock", "d.txt")
        with gleaner.Executor(inputs="stock/d.txt") as executor:
            print(executor.submit(read).result())
    """
    assert run_script(script) == "('data', b'data')\n"
