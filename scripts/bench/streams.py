"""Streamed tokens: the CPU that each costs, and how many a second can be timed."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from load import case_of, chat, runners, server
from rig import Rig, Row, Unavailable, need

STREAMS = 64
GAP_MS = 20
TOKENS = 250


def family(pid: str) -> list[str]:
    children = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += (task / "children").read_text().split()
    return [pid, *(member for child in children for member in family(child))]


def cpu_of(rig: Rig, *argv: str | Path) -> float:
    """The CPU seconds of a command, of all its children, and of any runner. Each is read ten times a second."""
    home = rig.folder / "state"
    ticks: dict[str, int] = {}
    detached: list[str] = []
    log = rig.folder / "output"
    with log.open("w") as out, subprocess.Popen(argv, env=rig.env, cwd=rig.folder, stdout=out, stderr=out) as process:
        while process.poll() is None:
            detached = detached or runners(home)
            for pid in family(str(process.pid)) + detached:
                with suppress(OSError):
                    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                    ticks[pid] = int(fields[11]) + int(fields[12])
            time.sleep(0.1)
    if process.returncode:
        raise RuntimeError(f"{argv} ended with {process.returncode}:\n{log.read_text()}")
    return sum(ticks.values()) / os.sysconf("SC_CLK_TCK")


def streaming(url: str, streams: int, requests: int) -> str:
    return chat(url, f"requests = {requests}\nconcurrency = {streams}\nwaive.degenerate = 'no model'")


def tokens(rig: Rig) -> Iterator[Row]:
    aiperf = need("aiperf")
    tokenizer = os.environ.get("BENCH_TOKENIZER")
    if not tokenizer:
        raise Unavailable("needs BENCH_TOKENIZER naming a folder with a tokenizer, for AIPerf")

    def our_cpu(url: str, requests: int) -> float:
        rig.new_store()
        return cpu_of(rig, rig.binaries / "valctl", "launch", rig.plan(streaming(url, STREAMS, requests), "local"))

    def their_cpu(url: str, requests: int) -> float:
        return cpu_of(
            rig,
            *(aiperf, "profile", "--url", url, "--model", "nothing", "--endpoint-type", "chat", "--streaming"),
            *("--tokenizer", tokenizer, "--use-server-token-count", "--isl", "1", "--ui-type", "none"),
            *("--no-gpu-telemetry", "--no-server-metrics"),
            *("--concurrency", str(STREAMS), "--request-count", str(requests)),
        )

    def each_us(cpu: Callable[[str, int], float], url: str) -> float:
        """The difference of a long run and a short one leaves out what it costs to start."""
        return 1e6 * (cpu(url, 7 * STREAMS) - cpu(url, STREAMS)) / (6 * STREAMS * TOKENS)

    with server(rig, GAP_MS, GAP_MS, TOKENS) as url:
        rounds = [(each_us(our_cpu, url), each_us(their_cpu, url)) for _ in range(3)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    work = f"CPU for a streamed token, {STREAMS} streams of {1000 // GAP_MS} a second"
    yield Row(work, f"{ours:.1f} µs", f"AIPerf: {theirs:.0f} µs", ours / theirs, "x", 0.07)


def threads(rig: Rig) -> Iterator[Row]:
    """Streams of 1,000 tokens a second, with all the CPUs and with one, which allows one thread."""
    cpus = sorted(os.sched_getaffinity(0))
    streams = 32 * len(cpus)

    def figures(url: str, allowed: list[int]) -> tuple[float, float]:
        rig.new_store()
        plan = rig.plan(streaming(url, streams, 4 * streams), "local")
        pinned = (need("taskset"), "-c", ",".join(map(str, allowed)), rig.binaries / "valctl")
        metrics = case_of(json.loads(rig.run(*pinned, "launch", plan, "--json"))["runs"][0])["metrics"]
        return metrics["output_tokens_per_s"], 1000 * abs(metrics["ttft_p50_s"] - 0.01)

    with server(rig, 10, 1, 1000) as url:
        rounds = [figures(url, cpus) + figures(url, cpus[:1]) for _ in range(3)]
    rate, error_ms, rate_of_one, error_ms_of_one = map(statistics.median, zip(*rounds, strict=True))
    load = f"{streams} streams of 1,000 tokens a second"
    yield Row(f"Tokens a second, {load}", f"{rate:.0f}", f"on one CPU: {rate_of_one:.0f}", rate / rate_of_one, "x")
    peer = f"on one CPU: {error_ms_of_one:.2f} ms"
    yield Row(f"Error of `ttft_p50_s`, {load}", f"{error_ms:.2f} ms", peer, error_ms, " ms", 1)
