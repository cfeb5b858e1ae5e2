"""Commands as the store and the plan grow."""

import os
import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from link import CASE, DEMO
from load import chat, peaks, server
from rig import NO_GPU, Rig, Row, in_turns, ms, need, ratio, timed


def results(rig: Rig) -> Iterator[Row]:
    plan = rig.plan(f'{NO_GPU}[serve]\ncommand = "{DEMO}"\n{CASE}', host="local")

    def in_store(runs: int, *args: str) -> float:
        return timed(lambda: rig.run("env", f"VALCTL_HOME={rig.folder / str(runs)}", rig.binaries / "valctl", *args))

    for runs in (10, 1000):
        for index in range(runs):
            in_store(runs, "launch", str(plan), "--issue", str(index // 10))
    many, few = in_turns(21, *(partial(in_store, runs, "results", "--issue", "0") for runs in (1000, 10)))
    yield ratio("`results --issue N` (10 runs) with 1,000 runs stored", many, "with 10 stored", few, 1.5)


def usage(rig: Rig, *args: str) -> tuple[float, float]:
    """The seconds of CPU that a command took, and its peak memory in MiB."""
    # A child of this process would count this process's memory as its own.
    rig.run(need("time"), "-o", "usage", "-f", "%U %S %M", rig.binaries / "valctl", *args, keep=False)
    user_s, system_s, peak_kib = map(float, (rig.folder / "usage").read_text().split())
    return user_s + system_s, peak_kib / 1024


def copy_the_run(path: Path, total: int) -> None:
    """Gives every table the rows that so many launches would, in a fraction of their time."""
    with closing(sqlite3.connect(path)) as database, database:
        for number in range(2, total + 1):
            for table in ("runs", "plans", "events", "logs", "judgements"):
                own = {"run": str(number), "id": str(number), "uuid": "lower(hex(randomblob(16)))"}
                own["result"] = f"json_set(result, '$.id', {number})"
                columns = [own.get(name, name) for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
                key = "id" if table == "runs" else "run"
                database.execute(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE {key} = 1")


def report(rig: Rig) -> Iterator[Row]:
    rig.new_store()
    rig.valctl("init", "--demo")
    rig.valctl("launch", "demo.toml", "--issue", "1")
    copy_the_run(rig.folder / "store/valctl.db", 5000)
    tries = [usage(rig, "report", "--issue", "1") for _ in range(5)]
    (cpu_s, peak_mib), (of_one, _) = map(statistics.median, zip(*tries, strict=True)), usage(rig, "report", "last")
    work = "`report --issue` over 5,000 runs of the demo"
    yield Row(f"{work}, CPU", ms(cpu_s), f"over one run: {ms(of_one)}", cpu_s, " s", 1)
    yield Row(f"{work}, memory", f"{peak_mib:.0f} MiB", "", peak_mib, " MiB", 100)


def busy_s() -> float:
    """The CPU time of the whole machine so far, which has the runner's and the server's too."""
    user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def cases(rig: Rig) -> Iterator[Row]:
    variants, each_has = 10, 1000
    case = '[[case]]\nname = "c{0}"\nkind = "image"\nparams = {{ prompt = "x", size = "8x8" }}\nseeds = [{0}]\n'
    plan = f'{NO_GPU}[serve]\ncommand = "{DEMO}"\n' + "".join(map(case.format, range(each_has)))
    plan += "".join(f'[[variant]]\nname = "v{number}"\n' for number in range(variants))

    def each() -> float:
        rig.new_store()
        before = busy_s()
        rig.run(rig.binaries / "valctl", "launch", rig.plan(plan, "local"), keep=False)
        return (busy_s() - before) / (variants * each_has)

    (cpu_s,) = in_turns(3, each)
    yield Row("CPU for each of 10,000 tiny cases on `local`, server included", ms(cpu_s), "", cpu_s * 1000, " ms", 3)


def stretch_the_run(path: Path, seconds: int) -> None:
    """Makes the run last so long, with the samples of the GPU and the host that it would then have."""
    with closing(sqlite3.connect(path)) as database, database:
        last_seq, last_us = database.execute("SELECT max(seq), max(t_us) FROM events").fetchone()
        scale = seconds * 1e6 / last_us
        times = [
            f"'$.sample.{name}', CAST((json ->> '$.sample.{name}') * :scale AS INT)" for name in ("sent_us", "done_us")
        ]
        database.execute(
            f"UPDATE events SET json = json_set(json, {', '.join(times)}) WHERE kind = 'sample'", {"scale": scale}
        )
        for table in ("events", "logs", "gpu_samples"):
            # Records are numbered by tens, which leaves room between them.
            database.execute(f"UPDATE {table} SET seq = -10 * seq, t_us = CAST(t_us * ? AS INT)", [scale])
            database.execute(f"UPDATE {table} SET seq = -seq")
        (host,) = database.execute("SELECT json FROM events WHERE kind = 'host'").fetchone()
        for tick in range(5 * seconds):
            seq, t_us = 10 * (tick * last_seq // (5 * seconds)), tick * 200_000
            gpu = "INSERT INTO gpu_samples (run, seq, t_us, gpu, used_mib, util_pct) VALUES (1, ?, ?, 0, 8000, 90)"
            database.execute(gpu, [seq + 1, t_us])
            if tick % 5 == 0:
                database.execute("INSERT INTO events VALUES (1, ?, ?, 'host', ?)", [seq + 2, t_us, host])


def hours(rig: Rig) -> Iterator[Row]:
    """Cases of ten requests a second. They are sent at full speed, and their time is stretched afterwards."""
    runner, following, judging = [], [], []
    with server(rig) as url:
        for seconds in (3600, 36_000):
            plan = chat(url, f"requests = {10 * seconds}\nconcurrency = 16\nwaive.gpu_unused = 'no model'")
            of_the_runner, of_the_controller = peaks(rig, plan.removeprefix(NO_GPU))
            stretch_the_run(rig.folder / "store/valctl.db", seconds)
            runner.append(of_the_runner)
            following.append(of_the_controller)
            judging.append(max(usage(rig, "recheck", "1")[1], usage(rig, "report", "-o", "report.html")[1]))
    work = "a case of one hour and of ten"
    yield Row(f"Memory of the runner, {work}", "{:.0f} and {:.0f} MiB".format(*runner), "", max(runner), " MiB", 30)
    for what, sizes in [("launching", following), ("judging and charting", judging)]:
        both = "{:.0f} and {:.0f} MiB".format(*sizes)
        yield Row(f"Memory of the controller, {what} {work}", both, "", sizes[1] / sizes[0], "x", 1.2)
