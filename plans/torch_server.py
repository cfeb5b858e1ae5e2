"""A small PyTorch image server, for trying valctl on a real GPU with nothing to download.

The model is a convolutional decoder with seeded random weights, so its pictures are abstract, but its arithmetic, its
memory and the error that a lower precision adds are real. A request may carry `spike_mib` and `spike_ms`, to hold that
much more VRAM for that long.
"""

import argparse
import base64
import struct
import time
import zlib
from typing import Any

import torch
from image_route import serve

MIB = 1 << 20
LATENT_CHANNELS = 16
UPSCALINGS = 4
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def decoder(width: int) -> torch.nn.Module:
    torch.manual_seed(0)
    layers: list[torch.nn.Module] = [torch.nn.Conv2d(LATENT_CHANNELS, width, 3, padding=1)]
    for _ in range(UPSCALINGS):
        layers += [
            torch.nn.Upsample(scale_factor=2, mode="bilinear"),
            torch.nn.Conv2d(width, width, 3, padding=1),
            torch.nn.GroupNorm(8, width),
            torch.nn.SiLU(),
        ]
    return torch.nn.Sequential(*layers, torch.nn.Conv2d(width, 3, 3, padding=1))


def png(pixels: torch.Tensor) -> bytes:
    """Encodes height x width x 3 bytes."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, _ = pixels.shape
    rows = b"".join(b"\0" + bytes(row) for row in pixels.flatten(1).tolist())
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


class Model:
    def __init__(self, device: str, dtype: torch.dtype, width: int) -> None:
        self.device, self.dtype = torch.device(device), dtype
        self.on_gpu = self.device.type == "cuda"
        self.decoder = decoder(width).to(self.device, dtype).eval().requires_grad_(False)

    def render(self, prompt: str, seed: int, width: int, height: int) -> torch.Tensor:
        # Drawn on the CPU in fp32, so that every device and precision starts from the same noise.
        generator = torch.Generator().manual_seed((seed + zlib.crc32(prompt.encode())) % (1 << 63))
        latent = torch.randn(1, LATENT_CHANNELS, height >> UPSCALINGS, width >> UPSCALINGS, generator=generator)
        decoded = self.decoder(latent.to(self.device, self.dtype))[0].float()
        return (torch.sigmoid(3 * decoded) * 255).round().byte().permute(1, 2, 0).cpu()

    def spike(self, mib: int, seconds: float) -> None:
        """Takes memory from the driver and gives it straight back, past PyTorch's cache."""
        torch.cuda.empty_cache()
        block = torch.empty(mib * MIB, dtype=torch.uint8, device=self.device)
        time.sleep(seconds)
        del block
        torch.cuda.empty_cache()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        prompt, seed = str(request["prompt"]), int(request.get("seed", 0))
        width, height = (int(side) for side in request.get("size", "512x512").split("x"))
        if min(width, height) <= 0 or width % (1 << UPSCALINGS) or height % (1 << UPSCALINGS):
            raise ValueError(f"each side of `size` has to be a multiple of {1 << UPSCALINGS}")
        if self.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        start = time.perf_counter()
        pictures = [self.render(prompt, seed + index, width, height) for index in range(int(request.get("n", 1)))]
        if "spike_mib" in request:
            self.spike(int(request["spike_mib"]), float(request.get("spike_ms", 40)) / 1000)
        metrics = {
            "stage_durations": {"stage_0_gen_ms": (time.perf_counter() - start) * 1000},
            "peak_memory_mb": torch.cuda.max_memory_reserved() / MIB if self.on_gpu else None,
        }
        data = [{"b64_json": base64.b64encode(png(picture)).decode()} for picture in pictures]
        return {"created": int(time.time()), "data": data, "output_format": "png", "metrics": metrics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--dtype", choices=DTYPES, default="fp32")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--width", type=int, default=512, help="channels in each layer")
    args = parser.parse_args()
    # Recent cards otherwise run fp32 convolutions in TF32, and the baseline would not be what it says.
    torch.backends.cudnn.allow_tf32 = False
    model = Model(args.device, DTYPES[args.dtype], args.width)
    model.render("", 0, 64, 64)
    print(f"torch {torch.__version__}: the {args.dtype} decoder is on {args.device}", flush=True)
    serve(model.answer, args.port)


if __name__ == "__main__":
    main()
