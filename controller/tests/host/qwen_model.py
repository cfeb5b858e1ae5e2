"""Qwen-Image-2.1 on a 24 GB card, as public reports describe it, a hundred times as fast.

`qwen_box.py` installs it as `vllm`, `pytest`, upstream's offline script and Diffusers' pipeline.
"""

import argparse
import base64
import math
import os
import random
import sys
import time
import types
import zlib
from pathlib import Path

import model_server
from model_server import GPU_STATE, OUT_OF_MEMORY, ROUTES, Refusal, Request, die, hold_vram, png, take_gpu

SPEED = 100


def picture(key: str, size: str, *, psnr_db: float = math.inf, opaque: float = 1, compression: int = 1) -> bytes:
    """RGBA blocks that depend only on `key`, of which the first rows are lightened until `psnr_db` is reached."""
    width, height = map(int, size.split("x"))
    rng = random.Random(key)
    colours = [[[rng.randrange(32, 224) for _ in range(3)] for _ in range(8)] for _ in range(8)]
    # Alpha stays as it is, so three channels in four carry the error.
    error = 255**2 / 10 ** (psnr_db / 10) / 0.75
    lift = math.ceil(math.sqrt(error))
    lifted = round(height * error / lift**2) if lift else 0

    def row(y: int) -> bytes:
        more, alpha = lift if y < lifted else 0, 254 if y < opaque * height else 0
        pixels = (bytes([*(level + more for level in colour), alpha]) for colour in colours[8 * y // height])
        return b"".join(pixel * (width // 8) for pixel in pixels)

    return png(width, [row(y) for y in range(height)], compression)


def opaque_share(prompt: str) -> float:
    return 0.4 if "transparent background" in prompt else 1


def work(mib: int, seconds: float) -> None:
    """Holds the memory for the scaled time and, however busy the machine is, until NVML's caller has seen it."""
    hold_vram(mib)
    time.sleep(seconds / SPEED)
    state, deadline = GPU_STATE / str(os.getpid()), time.monotonic() + 3
    for _ in range(6):
        os.utime(state, (0, time.time()))
        while state.stat().st_atime == 0 and time.monotonic() < deadline:
            time.sleep(0.005)


def serve() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("verb", choices=["serve"])
    parser.add_argument("model")
    for flag in ["--omni", "--enforce-eager", "--enable-cpu-offload", "--enable-layerwise-offload"]:
        parser.add_argument(flag, action="store_true")
    for flag in ["--host", "--port", "--served-model-name"]:
        parser.add_argument(flag)
    parser.add_argument("--deploy-config", type=argparse.FileType())
    args = parser.parse_args()
    expandable = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    full = 24137 if args.enable_layerwise_offload else 24095 if expandable else 24015

    def reply(request: Request, what: bytes, seconds: float, peak: int) -> None:
        metrics = {"peak_memory_mb": peak, "stage_durations": {"stage_0_gen_ms": 1000 * seconds / SPEED}}
        request.send_json({"data": [{"b64_json": base64.b64encode(what).decode()}], "metrics": metrics})

    def generate(request: Request) -> None:
        prompt, seed, size = (request.fields[name] for name in ["prompt", "seed", "size"])
        work(23300, 60.12)
        reply(request, picture(f"{prompt} {seed}", size, opaque=opaque_share(prompt), compression=6), 60.12, 22900)

    def edit(request: Request) -> None:
        references = [zlib.crc32(content) for name, content in request.files if name == "image"]
        seconds = 34.16 if len(references) == 1 else 36.68
        work(full, seconds)
        if args.enable_layerwise_offload or len(references) > 2:
            raise Refusal(500, f"Image edit failed: {OUT_OF_MEMORY}")
        key = f"{request.fields['prompt']} {request.fields['seed']} {references}"
        reply(request, picture(key, request.fields["size"]), seconds, 21458 if expandable else 23444)

    take_gpu(600)
    if not args.enable_cpu_offload:
        work(23939, 14)
        die(1, f"Dummy run failed: torch.OutOfMemoryError: {OUT_OF_MEMORY}")
    print("(APIServer pid=1) INFO [diffusion_model_runner.py] Model loading took 16.98 GiB and 9.2 seconds", flush=True)
    ROUTES["POST", "/v1/images/generations"], ROUTES["POST", "/v1/images/edits"] = generate, edit
    sys.argv[1:] = ["--port", args.port, "--model", args.served_model_name or args.model]
    model_server.Server(model_server.parse_flags()).serve_forever()


def offline() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ["model", "prompt", "seed", "output", "num-inference-steps", "cfg-scale"]:
        parser.add_argument(f"--{flag}", required=True)
    for flag in ["--enforce-eager", "--enable-cpu-offload"]:
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--quantization")
    parser.add_argument("--ignored-layers")
    args = parser.parse_args()
    assert Path(args.model, "model_index.json").is_file() and os.environ["HF_HUB_OFFLINE"] == "1"
    print(f"Ignored layers: {args.ignored_layers}")
    mib, seconds, key, opaque = (18842, 58.56, "fp8", 0.035) if args.quantization else (23552, 61.26, args.prompt, 1)
    take_gpu(600)
    work(mib, seconds)
    print(f"Total generation time: {seconds / SPEED:.4f} seconds")
    Path(args.output).write_bytes(picture(f"{key} {args.seed}", "1024x1024", opaque=opaque))


def pytest() -> None:
    take_gpu(600)
    work(1200, 0)
    if "e2e" in sys.argv[-1]:
        for test in ["test_text_to_image", "test_edit[two references]"]:
            print(f"ERROR {sys.argv[-1]}::{test} - RuntimeError: Server processes exited with code 1")
        die(1, "2 errors in 41.30s")
    print("91 passed, 3 warnings in 12.52s")


class Generator:
    def __init__(self, device: str) -> None:
        assert device == "cuda", "a seed gives other noise on the CPU"

    def manual_seed(self, seed: int) -> int:
        return seed


class DiffusionPipeline:
    @classmethod
    def from_pretrained(cls, model: str, torch_dtype: str) -> "DiffusionPipeline":
        assert Path(model, "model_index.json").is_file() and torch_dtype == "bfloat16"
        return cls()

    def enable_model_cpu_offload(self, device: str) -> None:
        take_gpu(600)

    def __call__(self, prompt, width, height, num_inference_steps, true_cfg_scale, generator):
        work(23100, 65.60)
        content = picture(f"{prompt} {generator}", f"{width}x{height}", psnr_db=48.02)
        return types.SimpleNamespace(images=[types.SimpleNamespace(save=lambda path: Path(path).write_bytes(content))])
