"""Whether valctl and GuideLLM measure the same on a real llama-server."""

import os
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from load import case_of, free_port, guidellm
from rig import NO_GPU, Rig, Row, Unavailable

INPUT_TOKENS, OUTPUT_TOKENS, REQUESTS, RUNS = 128, 32, 12, 5
# GuideLLM counts a prompt without its chat template.
TEMPLATE_TOKENS = 30
FIGURES = ["Input tokens by the server's count", "Median TTFT in ms", "Output tokens a second"]


@contextmanager
def llama_server() -> Iterator[str]:
    engines = Path(os.environ.get("VALCTL_TEST_ENGINES", "/var/tmp/valctl-engines"))
    program, model = engines / "llama.cpp/bin/llama-server", engines / "gguf/SmolLM2-135M-Instruct-Q8_0.gguf"
    if not model.exists():
        raise Unavailable("needs scripts/install-engines llama.cpp")
    port = free_port()
    # One thread leaves a core to the client, so that neither client slows the server.
    argv = [str(program), "--model", str(model), "--port", str(port), "--parallel", "1", "--threads", "1"]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(300):
                with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def by_valctl(rig: Rig, url: str) -> list[float]:
    lengths = f"input_tokens = {INPUT_TOKENS}\noutput_tokens = {OUTPUT_TOKENS}\nrequests = {REQUESTS}\n"
    plan = f'{NO_GPU}[serve]\nurl = "{url}"\n[[case]]\nname = "chat"\nkind = "chat"\n{lengths}'
    case = case_of(rig.launch(plan, "local"))
    counted = statistics.mean(sample["metrics"]["input_tokens"] for sample in case["samples"])
    return [counted, 1000 * case["metrics"]["ttft_p50_s"], case["metrics"]["output_tokens_per_s"]]


def by_guidellm(rig: Rig, url: str) -> list[float]:
    data = f"kind=synthetic_text,prompt_tokens={INPUT_TOKENS - TEMPLATE_TOKENS},output_tokens={OUTPUT_TOKENS}"
    metrics = guidellm(rig, url, "kind=synchronous", f"kind=max_requests,count={REQUESTS}", data)
    wanted = [
        ("prompt_token_count", "mean"),
        ("time_to_first_token_ms", "median"),
        ("output_tokens_per_second", "mean"),
    ]
    return [float(metrics[name]["successful"][statistic]) for name, statistic in wanted]


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"


def engine(rig: Rig) -> Iterator[Row]:
    ours: list[list[float]] = []
    theirs: list[list[float]] = []
    for _ in range(RUNS):
        for client, runs in (by_valctl, ours), (by_guidellm, theirs):
            with llama_server() as url:
                runs.append(client(rig, url))
    for index, work in enumerate(FIGURES):
        own, peer = [run[index] for run in ours], [run[index] for run in theirs]
        yield Row(work, spread(own), f"GuideLLM: {spread(peer)}", statistics.median(own) / statistics.median(peer), "x")
