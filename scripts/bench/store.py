"""`results` as the store grows."""

from collections.abc import Iterator
from functools import partial

from link import CASE, DEMO
from rig import NO_GPU, Rig, Row, in_turns, ratio, timed


def results(rig: Rig) -> Iterator[Row]:
    plan = rig.plan(f'{NO_GPU}[serve]\ncommand = "{DEMO}"\n{CASE}', host="local")

    def in_store(runs: int, *args: str) -> float:
        return timed(lambda: rig.run("env", f"VALCTL_HOME={rig.folder / str(runs)}", rig.binaries / "valctl", *args))

    for runs in (10, 1000):
        for index in range(runs):
            in_store(runs, "launch", str(plan), "--issue", str(index // 10))
    many, few = in_turns(21, *(partial(in_store, runs, "results", "--issue", "0") for runs in (1000, 10)))
    yield ratio("`results --issue N` (10 runs) with 1,000 runs stored", many, "with 10 stored", few, 1.5)
