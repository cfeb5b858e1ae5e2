"""The load generator: its rate, its timing error, and the memory of both sides."""

import base64
import http.server
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from link import noise_png, talkative
from rig import HOST, NO_GPU, Rig, Row, in_turns, need

BODY = '{"model":"nothing","stream":true,"messages":[{"role":"user","content":"x"}]}'


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def server(rig: Rig, *delays: int) -> Iterator[str]:
    port = free_port()
    with subprocess.Popen([str(rig.binaries / "examples/bench_server"), *map(str, (port, *delays))]) as process:
        try:
            time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def chat(url: str, settings: str) -> str:
    return f'{NO_GPU}[serve]\nurl = "{url}"\n[[case]]\nname = "chat"\nkind = "chat"\nprompts = ["x"]\n{settings}\n'


def case_of(run: Any) -> Any:
    return run["variants"][0]["cases"][0]


def guidellm(rig: Rig, url: str, profile: str, constraint: str, data: str) -> Any:
    report = rig.folder / "guidellm.json"
    # The name only picks a tokenizer.
    backend = json.dumps({"kind": "openai_http", "target": url, "model": "HuggingFaceTB/SmolLM2-135M-Instruct"})
    rig.run(
        *(need("guidellm"), "run", "--backend", backend, "--profile", profile, "--constraint", constraint),
        *("--data", data, "--output", f"kind=json,path={report}", "--disable-console-interactive"),
    )
    return json.loads(report.read_text())["benchmarks"][0]["metrics"]


def guidellm_rate(rig: Rig, url: str) -> float:
    prompts = rig.folder / "prompts.jsonl"
    prompts.write_text('{"prompt": "x"}\n' * 20_000)
    data = f"kind=json_file,path={prompts}"
    metrics = guidellm(rig, url, "kind=concurrent,streams=16", "kind=max_duration,seconds=5", data)
    return float(metrics["requests_per_second"]["successful"]["mean"])


def rate(rig: Rig) -> Iterator[Row]:
    rig.host()
    script = rig.folder / "post.lua"
    script.write_text(f"wrk.method = 'POST'\nwrk.body = '{BODY}'\n")

    def our_rate(url: str) -> float:
        rig.new_store()
        return float(case_of(rig.launch(chat(url, 'duration = "5s"\nconcurrency = 16')))["metrics"]["rps"])

    def wrk_rate(url: str) -> float:
        printed = rig.run(need("wrk"), "-t1", "-c16", "-d5s", "-s", script, f"{url}/v1/chat/completions")
        return float(re.findall(r"Requests/sec:\s+([\d.]+)", printed)[0])

    with server(rig) as url:
        ours, wrk = in_turns(5, lambda: our_rate(url), lambda: wrk_rate(url))
        work = "Requests a second against a server that does nothing"
        yield Row(work, f"{ours:.0f}", f"wrk: {wrk:.0f}", ours / wrk, "x", 0.5, at_least=True)
        python = guidellm_rate(rig, url)
        yield Row(work, f"{ours:.0f}", f"GuideLLM: {python:.0f}", ours / python, "x", 10, at_least=True)


def timing(rig: Rig) -> Iterator[Row]:
    rig.host()
    with server(rig, 100, 20, 21) as url:
        samples = case_of(rig.launch(chat(url, "requests = 1280\nconcurrency = 64")))["samples"]
    for metric, truth in [("ttft_s", 0.1), ("latency_s", 0.5)]:
        error = 1000 * statistics.median(abs(sample["metrics"][metric] - truth) for sample in samples)
        yield Row(f"Median error of `{metric}`, 64 streams", f"{error:.2f} ms", f"the true {truth} s", error, " ms", 1)


def high_water_mib(pid: int | str) -> float:
    with suppress(OSError, IndexError):
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
    return 0


def runners(home: Path) -> list[str]:
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            # `systemd-run` has the same words further on in its command line.
            _, _, arguments = Path(f"/proc/{entry}/cmdline").read_bytes().partition(b"\0")
            if arguments.startswith(f"runner\0{home}/".encode()):
                found.append(entry)
    return found


def peaks(rig: Rig, plan: str, exit_code: int = 0) -> tuple[float, float]:
    """The highest resident size of the runner and of the controller during one launch, read every 10 ms."""
    home, runner, controller = rig.host(), 0.0, 0.0
    rig.new_store()
    argv = [str(rig.binaries / "valctl"), "launch", str(rig.plan(plan))]
    pids: list[str] = []
    with subprocess.Popen(argv, env=rig.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            pids = pids or runners(home)
            runner = max([runner, *map(high_water_mib, pids)])
            controller = max(controller, high_water_mib(process.pid))
            time.sleep(0.01)
    if process.returncode != exit_code:
        raise RuntimeError(rig.valctl("results"))
    rig.valctl("host", "clean", HOST)
    return runner, controller


def memory(rig: Rig) -> Iterator[Row]:
    with server(rig) as url:
        loads = {
            "1 and 10 million log lines": [talkative(rig, copies) for copies in (1, 10)],
            "20,000 and 200,000 requests": [chat(url, f"requests = {n}\nconcurrency = 16") for n in (20_000, 200_000)],
            "6 and 60 s of about 600 requests": [
                chat(url, f"duration = {seconds}\nrate = {600 // seconds}\nconcurrency = 16").removeprefix(NO_GPU)
                for seconds in (6, 60)
            ],
        }
        for name, plans in loads.items():
            small, large = (peaks(rig, plan) for plan in plans)
            for side, who, target in [(0, "runner", 30), (1, "controller", 60)]:
                sizes = f"{small[side]:.0f} and {large[side]:.0f} MiB"
                yield Row(f"Memory of the {who}, {name}", sizes, "", max(small[side], large[side]), " MiB", target)
    shutil.rmtree(rig.new_store(), ignore_errors=True)


@contextmanager
def canned(media_type: str, body: bytes) -> Iterator[str]:
    """A server that gives every POST this reply."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.answer("application/json", b"{}")

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(media_type, body)

        def answer(self, media_type: str, body: bytes) -> None:
            self.send_response(200)
            self.send_header("Content-Type", media_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{listening.server_port}"
        listening.shutdown()


def reply(rig: Rig) -> Iterator[Row]:
    size, plain, stream = 50 << 20, "application/json", "text/event-stream"
    text = b'{"content":"%b"}' % (b"word " * (size // 5))
    picture = base64.b64encode(noise_png(64).ljust(size * 3 // 4, b"\0"))
    replies = [
        ("an array of numbers", "image", plain, b'{"data":[],"ids":[%b1]}' % (b"1," * (size // 2)), 1),
        ("an array of objects", "chat", plain, b'{"choices":[%b{}]}' % (b'{"a":1},' * (size // 8)), 1),
        ("a picture", "image", plain, b'{"data":[{"b64_json":"%b"}]}' % picture, 0),
        ("a text", "chat", plain, b'{"choices":[{"message":%b}]}' % text, 0),
        ("one event of a stream", "chat", stream, b'data: {"choices":[{"delta":%b}]}\n\ndata: [DONE]\n\n' % text, 0),
    ]
    for name, kind, media_type, body, exit_code in replies:
        with canned(media_type, body) as url:
            waivers = 'waive = { noise = "only its size counts", degenerate = "only its size counts" }\n'
            # The second variant keeps the runner there until its peak has been read.
            plan = chat(url, waivers + '[[variant]]\nname = "large"\n[[variant]]\nname = "again"')
            runner, _ = peaks(rig, plan.replace('kind = "chat"', f'kind = "{kind}"'), exit_code)
        mib = len(body) / (1 << 20)
        yield Row(
            f"Memory of the runner, a reply that is {name}",
            f"{runner:.0f} MiB",
            f"the reply: {mib:.0f} MiB",
            runner / mib,
            "x",
            3,
        )
