"""Sweeps in a real Jupyter kernel."""

import pytest
from jupyter_client import KernelManager

from gleaner import _progress


class Notebook:
    def __init__(self, folder):
        self.manager = KernelManager(transport="ipc", connection_file=str(folder / "kernel.json"))
        # The path of a Unix socket has to be short.
        self.manager.ip = "kernel"
        self.manager.start_kernel()
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=120)

    def run(self, code):
        """Gives the messages that the cell has caused."""
        messages = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return messages

    def printed(self, code):
        return "".join(message["content"]["text"] for message in self.run(code) if message["msg_type"] == "stream")

    def await_update(self, words):
        while True:
            message = self.client.get_iopub_msg(timeout=120)
            if message["msg_type"] == "update_display_data" and words in message["content"]["data"]["text/html"]:
                return message["content"]

    def restart(self):
        self.manager.restart_kernel(now=True)
        self.client.wait_for_ready(timeout=120)


@pytest.fixture
def notebook(lab):
    notebook = Notebook(lab)
    yield notebook
    notebook.client.stop_channels()
    notebook.manager.shutdown_kernel(now=True)


def bars(messages):
    return [message["content"] for message in messages if message["msg_type"].endswith("display_data")]


def test_a_sweep_is_a_live_bar_and_is_found_again_after_a_restart(notebook, lab):
    definition = f"""
import gleaner, os, time
def train(x):
    while x > 0 and not os.path.exists({str(lab / "go")!r}):
        time.sleep(0.05)
    return dict(loss=1 / (x - 9))
"""
    notebook.run(definition)
    (first, *_) = bars(notebook.run("gleaner.submit(train, dict(x=range(4)), cost='1m', reuse=True)"))
    assert 'role="progressbar"' in first["data"]["text/html"]
    moved = notebook.await_update(" left, and likely ")
    assert moved["transient"] == first["transient"]

    notebook.restart()
    (lab / "go").touch()
    shown = bars(notebook.run("import gleaner\nsweep = gleaner.sweep('train').wait()"))
    assert "train is done: 4 of 4 done" in shown[-1]["data"]["text/html"]
    assert len({bar["transient"]["display_id"] for bar in shown}) == 1
    assert notebook.printed("print(sweep.results()['loss'][1])") == "-0.125\n"

    notebook.run(definition)
    assert len({bar["transient"]["display_id"] for bar in bars(notebook.run("gleaner.run(['true'])"))}) == 1
    again = "print(*gleaner.run(train, dict(x=range(3, 5)), cost='1m', reuse=True).results()['outcome'])"
    assert notebook.printed(again) == "reused done\n"
    failing = "with gleaner.Executor() as executor: print(executor.submit(train, 9).exception().__cause__)"
    assert "return dict(loss=1 / (x - 9))" in notebook.printed(failing)


def test_what_a_host_says_stays_text_in_the_bar():
    counts = dict.fromkeys(["done", "reused", "running", "failed", "blocked", "cancelled", "postponed"], 0)
    hosts = [{"id": "ws1", "problem": "<script>alert(1)</script>"}]
    page = _progress._html({"name": "<b>", "state": "waiting", "total": 1, "forecast": None, "hosts": hosts, **counts})
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
