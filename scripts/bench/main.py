"""Runs the benchmarks and prints a Markdown table. Start it through `run`, which builds what it needs."""

import sys
from pathlib import Path

import gpu
import link
import load
import scores
import store
from rig import Unavailable, rig

BENCHMARKS = [
    *(link.check, link.launch, link.logs, link.fetch),
    *(scores.compare, scores.large, scores.ssim, scores.lpips),
    *(load.rate, load.timing, load.memory, store.results, gpu.gpu),
]


def main() -> None:
    binaries, *wanted = sys.argv[1:]
    print("| Work | valctl | Peer | Result | Target |\n| --- | --- | --- | --- | --- |")
    with rig(Path(binaries)) as shared:
        for benchmark in BENCHMARKS:
            if wanted and not benchmark.__name__.startswith(tuple(wanted)):
                continue
            try:
                for row in benchmark(shared):
                    print(row, flush=True)
            except Unavailable as lack:
                print(f"| {benchmark.__name__} | not run: {lack} | | | |", flush=True)


if __name__ == "__main__":
    main()
