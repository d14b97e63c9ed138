"""Times 10,000 trivial calls through gleaner and through Dask distributed. It exits with 1 if gleaner is slower.

Each round runs in a new process with a new service or cluster, on two slots or two workers of this machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CALLS = 10_000
ROUNDS = 5
SLOTS = 2

#: The seconds for all calls, and for those together with starting and stopping.
Times = tuple[float, float]


def through_gleaner() -> Times:
    import gleaner

    began = time.perf_counter()
    with gleaner.Executor(hosts=f"{SLOTS}/local") as executor:
        executor.submit(abs, 0).result()
        calling = timed(lambda: [future.result() for future in [executor.submit(step, n) for n in range(CALLS)]])
    subprocess.run([Path(sys.prefix, "bin/gleaner"), "shutdown"], check=True, capture_output=True)
    return calling, time.perf_counter() - began


def through_dask() -> Times:
    from distributed import Client

    began = time.perf_counter()
    with Client(n_workers=SLOTS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        client.submit(abs, 0).result()
        # `map` and `gather` are Dask's fastest way to a future for each call.
        calling = timed(lambda: client.gather(client.map(step, range(CALLS))))
    return calling, time.perf_counter() - began


def step(number: int) -> int:
    return number + 1


def timed(make_calls: Callable[[], list[int]]) -> float:
    began = time.perf_counter()
    values = make_calls()
    seconds = time.perf_counter() - began
    if values != list(range(1, CALLS + 1)):
        sys.exit("the values are wrong")
    return seconds


WAYS = {"gleaner": through_gleaner, "dask": through_dask}


def one_round(way: str) -> Times:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"GLEANER_HOME": f"{folder}/state", "GLEANER_SERVER": ""}
        printed = subprocess.check_output([sys.executable, __file__, way], cwd=folder, env=variables)
    calling, whole = map(float, printed.split())
    return calling, whole


def main() -> int:
    rounds = [(one_round("gleaner"), one_round("dask")) for _ in range(ROUNDS)]
    is_met = True
    for part, title in enumerate(["The calls", "With starting and stopping"]):
        ours, theirs = (statistics.median(pair[way][part] for pair in rounds) for way in (0, 1))
        ratios = [dask[part] / gleaner[part] for gleaner, dask in rounds]
        print(
            f"{title}: gleaner {ours:.2f} s, Dask {theirs:.2f} s; "
            f"{statistics.median(ratios):.2f} times as fast ({min(ratios):.2f} to {max(ratios):.2f})"
        )
        is_met &= statistics.median(ratios) >= 1
    return 0 if is_met else 1


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*WAYS[sys.argv[1]]())
    else:
        sys.exit(main())
