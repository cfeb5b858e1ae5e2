"""Renders one picture or video with a Diffusers pipeline, as the reference for a server's output.

It prints `generated in N s` for a plan's `extract`. That time leaves out loading and saving. An option that is not
given is not passed to the pipeline, whose own default then holds.
"""

import argparse
import time
from typing import Any

import diffusers
import torch


def size(text: str) -> tuple[int, int]:
    width, height = text.split("x")
    return int(width), int(height)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--output", required=True)
    parser.add_argument("--seed", type=int, required=True)

    add = parser.add_argument_group("loading").add_argument
    add("--pipeline", default="DiffusionPipeline", help="a class of Diffusers; by default the model names it")
    add("--device", default="cuda", help="also the generator's, which decides the noise that a seed gives")
    add("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    add("--cpu-offload", action="store_true", help="keep only the component at work on the GPU")
    add("--flow-shift", type=float, help="of the scheduler")
    add("--boundary-ratio", type=float, help="where a two-stage model changes to its low-noise transformer")
    add("--warmup-size", type=size, help="first make one untimed step at WIDTHxHEIGHT, as the server does")

    add = parser.add_argument_group("the request").add_argument
    add("--prompt")
    add("--negative-prompt")
    add("--image", nargs="+", help="reference pictures, or a video's first frame")
    add("--size", type=size, help="WIDTHxHEIGHT")
    add("--steps", type=int)
    add("--true-cfg-scale", type=float)
    add("--guidance", type=float)
    add("--guidance-2", type=float, help="for the low-noise transformer")
    add("--frames", type=int, help="make a video of this many")
    add("--fps", type=int, default=16)
    return parser.parse_args()


def load(args: argparse.Namespace) -> Any:
    pipeline = getattr(diffusers, args.pipeline).from_pretrained(args.model, torch_dtype=getattr(torch, args.dtype))
    if args.boundary_ratio is not None:
        pipeline.register_to_config(boundary_ratio=args.boundary_ratio)
    if args.flow_shift is not None:
        pipeline.scheduler = type(pipeline.scheduler).from_config(pipeline.scheduler.config, flow_shift=args.flow_shift)
    if args.cpu_offload:
        pipeline.enable_model_cpu_offload(device=args.device)
    else:
        pipeline.to(args.device)
    return pipeline


def request(args: argparse.Namespace) -> dict[str, Any]:
    width, height = args.size or (None, None)
    images = [diffusers.utils.load_image(path) for path in args.image or []]
    fields = {
        "prompt": args.prompt,
        "negative_prompt": args.negative_prompt,
        "image": images[0] if len(images) == 1 else images or None,
        "width": width,
        "height": height,
        "num_inference_steps": args.steps,
        "true_cfg_scale": args.true_cfg_scale,
        "guidance_scale": args.guidance,
        "guidance_scale_2": args.guidance_2,
        "num_frames": args.frames,
        "generator": torch.Generator(args.device).manual_seed(args.seed),
    }
    return {name: value for name, value in fields.items() if value is not None}


def warm_up(pipeline: Any, fields: dict[str, Any], width: int, height: int) -> None:
    """Loads kernels and fills the allocator. It leaves the request's generator alone."""
    shared = {name: fields[name] for name in ("image", "num_frames") if name in fields}
    pipeline(prompt="warm-up", width=width, height=height, num_inference_steps=1, **shared)


def main() -> None:
    args = parse_args()
    pipeline, fields = load(args), request(args)
    if args.warmup_size:
        warm_up(pipeline, fields, *args.warmup_size)
    start = time.perf_counter()
    # A pipeline returns its output in host memory, so the GPU has finished by then.
    result = pipeline(**fields)
    print(f"generated in {time.perf_counter() - start:.3f} s")
    if args.frames is None:
        result.images[0].save(args.output)
    else:
        diffusers.utils.export_to_video(result.frames[0], args.output, fps=args.fps)


if __name__ == "__main__":
    main()
