"""Runs the benchmarks and prints a Markdown table. Start it through `run`, which builds what it needs."""

import sys
from pathlib import Path

import engine
import gpu
import link
import load
import scores
import store
import streams
from rig import Unavailable, rig

# Above this share, the machine was not idle, whatever it looked like from inside.
STOLEN = 0.03
BENCHMARKS = [
    *(link.check, link.launch, link.logs, link.fetch),
    *(scores.compare, scores.large, scores.ssim, scores.lpips),
    *(load.rate, load.timing, load.memory, load.reply, streams.tokens, streams.threads),
    *(engine.engine, gpu.gpu, gpu.gpu_watch),
    *(store.results, store.report, store.cases, store.hours),
]


def cpu_ticks() -> tuple[int, int]:
    """Those that the hypervisor withheld from this machine so far, and all."""
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[7], sum(ticks)


def main() -> None:
    binaries, *wanted = sys.argv[1:]
    print("| Work | valctl | Peer | Result | Target |\n| --- | --- | --- | --- | --- |")
    with rig(Path(binaries)) as shared:
        for benchmark in BENCHMARKS:
            if wanted and not benchmark.__name__.startswith(tuple(wanted)):
                continue
            before = cpu_ticks()
            try:
                for row in benchmark(shared):
                    print(row, flush=True)
            except Unavailable as lack:
                print(f"| {benchmark.__name__} | not run: {lack} | | | |", flush=True)
            stolen, elapsed = (now - then for now, then in zip(cpu_ticks(), before, strict=True))
            if stolen > STOLEN * elapsed:
                share = f"{stolen / elapsed:.0%} of the CPU"
                print(f"warning: the hypervisor withheld {share} during `{benchmark.__name__}`", file=sys.stderr)


if __name__ == "__main__":
    main()
