"""PSNR, SSIM and LPIPS on the 1024x1024 pair. Run as a program, it times the Python peers."""

import os
import statistics
import sys
from collections.abc import Iterator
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
        raise Unavailable(f"needs BENCH_PYTHON with OpenCV and lpips: {str(error).splitlines()[-1]}") from error


def compare(rig: Rig) -> Iterator[Row]:
    require_pair()
    graph = "[0:v]split[a][b];[1:v]split[c][d];[a][c]psnr;[b][d]ssim"
    ffmpeg = [need("ffmpeg"), "-nostdin", "-i", PAIR[0], "-i", PAIR[1], "-lavfi", graph, "-f", "null", "-"]
    ours, peer = in_turns(
        15, lambda: timed(lambda: rig.valctl("compare", *PAIR)), lambda: timed(lambda: rig.run(*ffmpeg))
    )
    yield ratio("`compare` of a 1024x1024 pair, whole process", ours, "ffmpeg", peer, 0.25)


def ssim(rig: Rig) -> Iterator[Row]:
    require_pair()
    ours = float(rig.run("env", "RAYON_NUM_THREADS=1", rig.binaries / "examples/bench_kernels", "ssim", *PAIR))
    yield ratio("The SSIM kernel, one thread", ours, "OpenCV's GaussianBlur", python_peer(rig, "ssim"), 0.25)


def lpips(rig: Rig) -> Iterator[Row]:
    require_pair()
    weights = os.environ.get("VALCTL_LPIPS_WEIGHTS")
    if not weights:
        raise Unavailable("needs VALCTL_LPIPS_WEIGHTS")
    ours = float(rig.run(rig.binaries / "examples/bench_kernels", "lpips", *PAIR, os.path.abspath(weights)))
    yield ratio("LPIPS of that pair, in process", ours, "`lpips` on CPU PyTorch", python_peer(rig, "lpips"), 1)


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

    # The time does not depend on the backbone's values, so nothing is downloaded.
    model = package.LPIPS(net="alex", pnet_rand=True, verbose=False)
    first, second = (package.im2tensor(package.load_image(path)) for path in PAIR)
    with torch.inference_mode():
        return statistics.median([timed(lambda: model(first, second)) for _ in range(4)][1:])


if __name__ == "__main__":
    print(time_opencv() if sys.argv[1] == "ssim" else time_pytorch())
