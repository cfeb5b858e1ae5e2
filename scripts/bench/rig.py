"""What the benchmarks share: a test host, a workstation, and ways of timing."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[2]
TESTHOST = REPOSITORY / "controller/tests/host/testhost"
# `BENCH_HOST=local` is for a machine without sshd.
HOST = os.environ.get("BENCH_HOST", "testhost")
NO_GPU = "[gpu]\ndevices = []\n"


class Unavailable(Exception):
    """A benchmark lacks something, and says what."""


@dataclass
class Row:
    """`value` is held against `target`, which is a maximum unless `at_least`. A row without one is for information."""

    work: str
    ours: str
    peer: str
    value: float
    unit: str
    target: float | None = None
    at_least: bool = False

    def __str__(self) -> str:
        verdict = ""
        if self.target is not None:
            met = self.value >= self.target if self.at_least else self.value <= self.target
            verdict = f"{'at least' if self.at_least else 'at most'} {self.target:g}{self.unit}: "
            verdict += "met" if met else "**missed**"
        return f"| {self.work} | {self.ours} | {self.peer} | {self.value:.3g}{self.unit} | {verdict} |"


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.02 else f"{seconds * 1000:.1f} ms"


def ratio(work: str, ours: float, peer_name: str, peer: float, target: float | None) -> Row:
    return Row(work, ms(ours), f"{peer_name}: {ms(peer)}", ours / peer, "x", target)


def need(program: str) -> str:
    found = shutil.which(program)
    if not found:
        raise Unavailable(f"needs {program} on the PATH")
    return found


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(rounds: int, *contenders: Callable[[], float]) -> list[float]:
    """Each contender's median, with the rounds interleaved so that a slow spell hits all alike."""
    times = [[contender() for contender in contenders] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


class Rig:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self.binaries, self.folder = binaries.resolve(), folder
        self.host_dir = folder / "host"
        self.ssh_config = self.host_dir / "ssh_config"
        self.env = {**os.environ, "VALCTL_SSH_CONFIG": str(self.ssh_config), "XDG_STATE_HOME": str(folder / "state")}
        self.env.pop("VALCTL_LPIPS_WEIGHTS", None)
        self.new_store()

    def new_store(self) -> Path:
        shutil.rmtree(self.folder / "store", ignore_errors=True)
        self.env["VALCTL_HOME"] = str(self.folder / "store")
        return self.folder / "store"

    def host(self) -> Path:
        """Starts the test host if it is not up, and gives the folder that its state is in."""
        if HOST == "local":
            return self.folder / "state"
        if not self.ssh_config.exists():
            if os.geteuid() != 0:
                raise Unavailable("needs root, for the test host")
            self.run(TESTHOST, "up", self.host_dir)
        return self.host_dir / "home"

    def run(self, *argv: str | Path, keep: bool = True) -> str:
        output = subprocess.PIPE if keep else subprocess.DEVNULL
        done = subprocess.run(
            argv, env=self.env, input="", stdout=output, stderr=subprocess.PIPE, text=True, cwd=self.folder
        )
        if done.returncode:
            raise RuntimeError(f"{argv} ended with {done.returncode}:\n{done.stdout}\n{done.stderr}")
        return done.stdout or ""

    def valctl(self, *args: str | Path) -> str:
        return self.run(self.binaries / "valctl", *args)

    def ssh(self, *args: str, keep: bool = True) -> str:
        return self.run("ssh", "-F", self.ssh_config, *args, keep=keep)

    def plan(self, text: str, host: str = HOST) -> Path:
        path = self.folder / "plan.toml"
        path.write_text(f'host = "{host}"\n{text}')
        return path

    def launch(self, text: str, host: str = HOST) -> Any:
        return json.loads(self.valctl("launch", self.plan(text, host), "--json"))["runs"][0]


@contextmanager
def rig(binaries: Path) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="valctl-bench-") as name:
        os.chmod(name, 0o755)
        made = Rig(binaries, Path(name))
        try:
            yield made
        finally:
            if made.ssh_config.exists():
                made.run(TESTHOST, "down", made.host_dir)
