"""Sampling on a real card, on the host `local`. Run as a program, it is the workload."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from load import high_water_mib, runners
from rig import NO_GPU, REPOSITORY, Rig, Row, need

ROUNDS = 5


def cpu_seconds(pid: str) -> dict[Path, float]:
    """By thread, since one that ends would take its time out of a sum."""
    return {task: int(task.read_text().split()[0]) / 1e9 for task in Path(f"/proc/{pid}/task").glob("*/schedstat")}


def gpu(rig: Rig) -> Iterator[Row]:
    need("nvidia-smi")
    plan = (REPOSITORY / "plans/torch-precision.toml").read_text().replace("repeat = 5", "repeat = 20")
    plan = plan.replace(
        '"torch_server.py", "image_route.py"', json.dumps([str(p) for p in REPOSITORY.glob("plans/*.py")])[1:-1]
    )
    launched = rig.valctl("launch", rig.plan(plan, "local"), "--variant", "fp32", "--case", "spike", "--json")
    samples = json.loads(launched)["runs"][0]["variants"][0]["cases"][0]["samples"]
    caught = sum(sample["metrics"]["vram_peak_mib"] >= 8192 for sample in samples)
    yield Row("Spikes of 40 ms caught", f"{caught} of {len(samples)}", "", caught, "", 20, at_least=True)

    # With no devices nothing is sampled, so the step is told of the card again.
    command = json.dumps(["env", "CUDA_VISIBLE_DEVICES=0", sys.executable, __file__, "200000", "100000"])
    step = f'[[step]]\nname = "work"\ncommand = {command}\nextract = {{ work_s = "took (.+)" }}\n'
    times: dict[str, list[float]] = {"": [], NO_GPU: []}
    for table in [*times] * ROUNDS:
        times[table].append(rig.launch(table + step, "local")["steps"][0]["metrics"]["work_s"])
    sampled, unsampled = (statistics.median(values) for values in times.values())
    noise = max(times[NO_GPU]) / unsampled
    peer = f"unsampled: {unsampled:.3f} s, and at worst {noise:.3f}x that"
    yield Row("100,000 tiny kernels while sampled", f"{sampled:.3f} s", peer, sampled / unsampled, "x", round(noise, 3))


def gpu_watch(rig: Rig) -> Iterator[Row]:
    """What the runner costs beside a step that keeps the card busy. The share is a median of windows of 2 s."""
    need("nvidia-smi")
    step = f'[[step]]\nname = "work"\ncommand = {json.dumps([sys.executable, __file__, "2500000"])}\n'
    argv = [str(rig.binaries / "valctl"), "launch", str(rig.plan(step, "local"))]
    with subprocess.Popen(argv, env=rig.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        time.sleep(1)
        (pid,) = runners(rig.folder / "state")
        shares = []
        for _ in range(7):
            before = cpu_seconds(pid)
            time.sleep(2)
            shares.append(100 * sum(now - before.get(task, 0) for task, now in cpu_seconds(pid).items()) / 2)
        share, resident = statistics.median(shares), high_water_mib(pid)
    yield Row(
        "The runner's share of a core while sampling", f"{share:.2f}%", f"at worst {max(shares):.2f}%", share, "%", 2
    )
    yield Row("Memory of the runner with the real NVML", f"{resident:.0f} MiB", "", resident, " MiB", 30)


if __name__ == "__main__":
    import torch

    tensor = torch.ones(1024, device="cuda")
    for count in map(int, sys.argv[1:]):
        start = time.perf_counter()
        for _ in range(count):
            tensor.add_(1)
        torch.cuda.synchronize()
        print(f"took {time.perf_counter() - start}")
