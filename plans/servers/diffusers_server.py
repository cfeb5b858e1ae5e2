"""Serves an unconditional Diffusers model, such as google/ddpm-cifar10-32, on OpenAI's image route.

It samples with DDIM and no added noise, so a seed decides the picture, and fewer steps give a rougher version of the
same one. The model takes no prompt, and has one size.
"""

import argparse
import base64
import io
import time
from typing import Any

import torch
from diffusers import DDIMPipeline
from image_route import serve


class Model:
    def __init__(self, name: str, device: str, steps: int) -> None:
        self.steps = steps
        self.pipeline = DDIMPipeline.from_pretrained(name).to(device)

    def render(self, seed: int, steps: int) -> str:
        generator = torch.Generator().manual_seed(seed)
        picture = self.pipeline(generator=generator, num_inference_steps=steps, eta=0.0).images[0]
        encoded = io.BytesIO()
        picture.save(encoded, "PNG")
        return base64.b64encode(encoded.getvalue()).decode()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        seed, steps = int(request.get("seed", 0)), int(request.get("num_inference_steps", self.steps))
        start = time.perf_counter()
        data = [{"b64_json": self.render(seed + index, steps)} for index in range(int(request.get("n", 1)))]
        metrics = {"stage_durations": {"stage_0_gen_ms": (time.perf_counter() - start) * 1000}}
        return {"created": int(time.time()), "data": data, "output_format": "png", "metrics": metrics}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--steps", type=int, default=50, help="for a request without num_inference_steps")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    serve(Model(args.model, args.device, args.steps).answer, args.port)


if __name__ == "__main__":
    main()
