"""Over SSH: checking, launching, logs and outputs."""

import asyncio
import itertools
import os
import shutil
import statistics
import struct
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from functools import partial

from rig import NO_GPU, Rig, Row, in_turns, ms, ratio, timed

CASE = '[[case]]\nname = "small"\nkind = "image"\nparams = { prompt = "x", size = "64x64" }\n'
CASE += 'waive = { gpu_unused = "the demo server has no model" }\n'
ROUND = itertools.count()
DEMO = "{{agent}} demo-server --port {{port}}"


def check(rig: Rig) -> Iterator[Row]:
    rig.host()
    ours, peer = in_turns(
        15,
        lambda: timed(lambda: rig.valctl("host", "check", "testhost")),
        lambda: timed(lambda: rig.ssh("-o", "KexAlgorithms=curve25519-sha256", "testhost", "true")),
    )
    yield ratio("`host check`", ours, "`ssh true`, curve25519", peer, 1)
    if shutil.which("ansible"):
        options = ["-i", "testhost,", "-e", "ansible_pipelining=true", "--ssh-common-args", f"-F {rig.ssh_config}"]
        options.append("--ssh-extra-args=-o ControlPath=none")
        (peer,) = in_turns(3, lambda: timed(lambda: rig.run("ansible", "all", *options, "-m", "command", "-a", "true")))
        yield ratio("`host check`", ours, "Ansible running one command", peer, None)
    size = (rig.binaries / "valctl-agent").stat().st_size / 1e6
    yield Row("Size of the agent", f"{size:.2f} MB", "", size, " MB", 7)


def launch(rig: Rig) -> Iterator[Row]:
    rig.host()
    ours, peer = in_turns(
        11,
        lambda: timed(lambda: rig.launch(f'[serve]\ncommand = "{DEMO}"\n{CASE}')),
        lambda: timed(lambda: rig.ssh("testhost", "true")),
    )
    yield ratio("`launch` of one small case, to its verdict", ours, "`ssh true`", peer, 2)


def talkative(rig: Rig, copies: int) -> str:
    """A plan whose server first prints a million lines of 98 bytes, `copies` times."""
    log = rig.host() / "lines"
    if not log.exists():
        words = "INFO 12:00:00 [engine.py:412] Avg prompt throughput: 0.0 tokens/s, running: 1, waiting: 0"
        log.write_text("".join(f"{index:07} {words}\n" for index in range(1_000_000)))
    return f"[serve]\ncommand = \"sh -c 'cat {'lines ' * copies}; exec {DEMO}'\"\n{CASE}"


def logs(rig: Rig) -> Iterator[Row]:
    def ours(plan: str, transport: str = "russh") -> float:
        rig.new_store()
        rig.valctl("host", "add", "testhost", "--transport", transport)
        # A connection left by the last round would save this one its login.
        rig.env["VALCTL_HOME"] = str(rig.folder / "store") + "/." * next(ROUND)
        took = timed(lambda: rig.launch(plan))
        rig.valctl("host", "clean", "testhost")
        return took

    served, over_openssh, searched, peer = in_turns(
        7,
        partial(ours, talkative(rig, 1)),
        partial(ours, talkative(rig, 1), "openssh"),
        partial(ours, '[[step]]\nname = "talk"\ncommand = "cat lines"\nextract = { load_s = "loaded in (.+) s" }\n'),
        lambda: timed(lambda: rig.ssh("testhost", "cat lines", keep=False)),
    )
    yield ratio("A whole `launch` whose server logs 1,000,000 lines (98 MB)", served, "`ssh cat`", peer, 1.5)
    yield ratio("The same over `openssh`, with its login", over_openssh, "over russh", served, 1.3)
    yield ratio("The same from a step, searched for `extract` and test results", searched, "`ssh cat`", peer, None)

    ticking = "sleep 1; for i in $(seq 40); do date +%s.%N; sleep 0.13; done"
    rig.valctl("launch", rig.plan(f'[[step]]\nname = "tick"\ncommand = ["sh", "-c", "{ticking}"]'), "--detach")
    argv = [str(rig.binaries / "valctl"), "logs", "last", "-f"]
    with subprocess.Popen(argv, env=rig.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as follower:
        delays = [time.time() - float(line) for line in follower.stdout or []]
    seen = f"median {ms(statistics.median(delays))}, worst of {len(delays)}"
    yield Row("A line's way to `logs -f`", seen, "", max(delays) * 1000, " ms", 100)


def noise_png(side: int) -> bytes:
    """Uncompressed, as vLLM-Omni sends them."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + os.urandom(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")


def fetch(rig: Rig) -> Iterator[Row]:
    home, copies = rig.host(), rig.folder / "copies"
    (home / "out").mkdir()
    for index in range(50):
        (home / f"out/{index}.png").write_bytes(noise_png(1155))
    copy_all = "sleep 0.3; for i in $(seq 0 49); do cp out/$i.png ${0%.png}$i.png; done"
    plan = f'{NO_GPU}[[variant]]\nname = "copy"\nrun = ["sh", "-c", "{copy_all}", "{{{{output}}}}"]\n'
    plan += '[[case]]\nname = "fifty"\nkind = "image"\nparams = { prompt = "x" }\noutputs = 50\n'
    plan += 'waive = { noise = "noise does not compress" }\n'

    def ours(config: str) -> float:
        rig.new_store()
        rig.valctl("launch", rig.plan(plan), "--detach")
        while not all((run / "ended").exists() for run in home.glob(".local/state/valctl/runs/*")):
            time.sleep(0.05)
        took = timed(lambda: rig.valctl("--ssh-config", config, "attach", "last"))
        rig.valctl("host", "clean", "testhost")
        return took

    # scp pays several round trips for each file, so over the slow link it is given the same bytes as one.
    (home / "whole").write_bytes(b"".join(path.read_bytes() for path in (home / "out").iterdir()))

    def peer(config: str, source: str) -> float:
        shutil.rmtree(copies, ignore_errors=True)
        copies.mkdir()
        return timed(lambda: rig.run("scp", "-qr", "-F", config, f"testhost:{source}", copies))

    port = (rig.host_dir / "port").read_text().strip()
    with subprocess.Popen([sys.executable, __file__, port], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        slow, relayed = rig.folder / "slow_config", int(next(iter(relay.stdout or [])))
        slow.write_text(f"Port {relayed}\nHostKeyAlias [127.0.0.1]:{port}\n{rig.ssh_config.read_text()}")
        for name, config, source, label, rounds in [
            ("on loopback", str(rig.ssh_config), "out", "`scp -r`", 5),
            ("with a 50 ms round trip", str(slow), "whole", "`scp` of one file", 3),
        ]:
            mine, theirs = in_turns(rounds, partial(ours, config), partial(peer, config, source))
            yield ratio(f"Fetching, verifying and inspecting 50 outputs (200 MB) {name}", mine, label, theirs, 1.3)


async def delaying_relay(port: int) -> None:
    """Prints its port, then holds bytes for 25 ms each way until its input ends."""
    loop = asyncio.get_running_loop()

    def deliver(sink: asyncio.StreamWriter, data: bytes) -> None:
        if not sink.is_closing():
            sink.write(data)

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(1 << 20):
            loop.call_later(0.025, deliver, sink, data)
        loop.call_later(0.03, sink.close)

    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await loop.run_in_executor(None, sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(delaying_relay(int(sys.argv[1])))
