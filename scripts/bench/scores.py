"""PSNR, SSIM and LPIPS on the 1024x1024 pair. Run as a program, it times the Python peers."""

import os
import statistics
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from rig import REPOSITORY, Rig, Row, Unavailable, in_turns, need, ratio, timed

PAIR = [str(REPOSITORY.parent / "shared/vectors/speed" / name) for name in ("a.png", "b.png")]


def require_pair() -> None:
    if not all(map(os.path.exists, PAIR)):
        raise Unavailable("needs ../shared/vectors/speed")


def python_peer(rig: Rig, name: str) -> float:
    try:
        return float(rig.run(os.environ.get("BENCH_PYTHON", sys.executable), __file__, name).split()[-1])
    except RuntimeError as error:
        raise Unavailable(f"needs BENCH_PYTHON with the peers: {str(error).splitlines()[-1]}") from error


def compare(rig: Rig) -> Iterator[Row]:
    require_pair()
    graph = "[0:v]split[a][b];[1:v]split[c][d];[a][c]psnr;[b][d]ssim"
    ffmpeg = [need("ffmpeg"), "-nostdin", "-i", PAIR[0], "-i", PAIR[1], "-lavfi", graph, "-f", "null", "-"]
    ours, peer = in_turns(
        15, lambda: timed(lambda: rig.valctl("compare", *PAIR)), lambda: timed(lambda: rig.run(*ffmpeg))
    )
    yield ratio("`compare` of a 1024x1024 pair, whole process", ours, "ffmpeg", peer, 0.15)
    for name, label in [("skimage", "scikit-image"), ("torchmetrics", "torchmetrics")]:
        (peer,) = in_turns(1, partial(timed, partial(python_peer, rig, name)))
        yield ratio("The same", ours, label, peer, None)


def large(rig: Rig) -> Iterator[Row]:
    require_pair()
    sides = [rig.folder / f"large-{index}.png" for index in range(2)]
    for source, path in zip(PAIR, sides, strict=True):
        rig.run(need("ffmpeg"), "-nostdin", "-i", source, "-vf", "scale=8192:8192", "-compression_level", "1", path)
    argv = [str(rig.binaries / "valctl"), "compare", *map(str, sides)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, rig.env, file_actions=quiet), 0)
    if status:
        raise RuntimeError(rig.run(*argv))
    peak, decoded = usage.ru_maxrss / 1024, 2 * 4 * 8192**2 / 2**20
    yield Row(
        "Memory to `compare` an 8192x8192 pair",
        f"{peak:.0f} MiB",
        f"both as RGBA: {decoded:.0f} MiB",
        peak / decoded,
        "x",
    )


def ssim(rig: Rig) -> Iterator[Row]:
    require_pair()
    ours = float(rig.run("env", "RAYON_NUM_THREADS=1", rig.binaries / "examples/bench_kernels", "ssim", *PAIR))
    yield ratio("The SSIM kernel, one thread", ours, "OpenCV's GaussianBlur", python_peer(rig, "opencv"), 0.25)
    yield ratio("The same", ours, "torchmetrics", python_peer(rig, "torchmetrics_kernel"), None)


def lpips(rig: Rig) -> Iterator[Row]:
    require_pair()
    weights = os.environ.get("VALCTL_LPIPS_WEIGHTS")
    if not weights:
        raise Unavailable("needs VALCTL_LPIPS_WEIGHTS")
    argv = [str(rig.binaries / "examples/bench_kernels"), "lpips", *PAIR, os.path.abspath(weights)]
    ours, peer = in_turns(3, lambda: float(rig.run(*argv)), partial(python_peer, rig, "lpips"))
    yield ratio("LPIPS of that pair, in process", ours, "`lpips` on CPU PyTorch", peer, 1)


def time_opencv() -> float:
    import cv2

    cv2.setNumThreads(1)
    first, second = (cv2.imread(path) for path in PAIR)

    def blur(plane: Any) -> Any:
        return cv2.GaussianBlur(plane, (11, 11), 1.5, borderType=cv2.BORDER_REFLECT_101)

    def score() -> Any:
        x, y = first.astype("float32") / 255, second.astype("float32") / 255
        mx, my = blur(x), blur(y)
        means, product = mx * mx + my * my, mx * my
        spread = blur(x * x) + blur(y * y) - means
        return ((2 * product + 1e-4) * (2 * (blur(x * y) - product) + 9e-4) / ((means + 1e-4) * (spread + 9e-4))).mean()

    return statistics.median(timed(score) for _ in range(11))


def time_pytorch() -> float:
    import lpips as package
    import torch

    # The time does not depend on the weights' values, so none are loaded.
    model = package.LPIPS(net="alex", pretrained=False, pnet_rand=True, verbose=False)
    first, second = (package.im2tensor(package.load_image(path)) for path in PAIR)
    with torch.inference_mode():
        return statistics.median([timed(lambda: model(first, second)) for _ in range(4)][1:])


def score_with_skimage() -> float:
    from skimage import io, metrics

    first, second = (io.imread(path)[..., :3] for path in PAIR)
    ssim = metrics.structural_similarity(first, second, channel_axis=2, gaussian_weights=True)
    return float(ssim + metrics.peak_signal_noise_ratio(first, second))


def tensors() -> list[Any]:
    import numpy
    import torch
    from PIL import Image

    return [
        torch.from_numpy(numpy.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None] / 255 for path in PAIR
    ]


def score_with_torchmetrics() -> float:
    from torchmetrics.functional import image

    pair = tensors()
    ssim = image.structural_similarity_index_measure(*pair, data_range=1.0)
    return float(ssim + image.peak_signal_noise_ratio(*pair, data_range=1.0))


def time_torchmetrics() -> float:
    import torch
    from torchmetrics.functional import image

    torch.set_num_threads(1)
    score = partial(image.structural_similarity_index_measure, *tensors(), data_range=1.0)
    return statistics.median(timed(score) for _ in range(3))


PEERS = {
    "opencv": time_opencv,
    "lpips": time_pytorch,
    "skimage": score_with_skimage,
    "torchmetrics": score_with_torchmetrics,
    "torchmetrics_kernel": time_torchmetrics,
}

if __name__ == "__main__":
    print(PEERS[sys.argv[1]]())
