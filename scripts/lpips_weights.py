#!/usr/bin/env python3
"""Set up the weights that valctl needs for LPIPS. Needs only Python 3.10 or later.

Joins torchvision's AlexNet (233 MiB) and the linear heads of the lpips package into one file of 10 MB. Each is
downloaded from its publisher and checked against its digest, unless you name a copy.
"""

import argparse
import collections
import hashlib
import io
import json
import math
import os
import pickle
import struct
import sys
import urllib.request
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

# Each address with the start of its file's SHA-256. torchvision publishes only as much as is in the name.
BACKBONE = ("https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", "7be5be79")
HEADS = (
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/master/lpips/weights/v0.1/alex.pth",
    "df73285e35b22355a2df87cdb6b70b343713b667eddbda73e1977e0c860835c0",
)
# The convolutions, by their place in torchvision's `features`.
LAYERS = {0: (64, 3, 11, 11), 3: (192, 64, 5, 5), 6: (384, 192, 3, 3), 8: (256, 384, 3, 3), 10: (256, 256, 3, 3)}


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    data: bytes
    """Little-endian float32, with the last axis innermost."""


class View(NamedTuple):
    """Where a checkpoint keeps a tensor. The offset and the strides count values."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def gather(self, storage: bytes) -> bytes:
        places = [self.offset]
        for length, stride in zip(self.shape, self.strides, strict=True):
            places = [place + step * stride for place in places for step in range(length)]
        values = memoryview(storage).cast("I")
        return struct.pack(f"={len(places)}I", *(values[place] for place in places))


class StateDictReader(pickle.Unpickler):
    """Reads a dictionary of float32 tensors, and refuses anything that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: View(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", "FloatStorage":
                return name
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only float32 tensors are expected")

    def persistent_load(self, pid: Any) -> str:
        return str(pid[2])


class Checkpoint:
    """A file written by `torch.save`: a zip archive, or before PyTorch 1.6 a run of pickles and then the storages."""

    def __init__(self, data: bytes) -> None:
        stream: IO[bytes] = io.BytesIO(data)
        self.views: dict[str, View]
        self.storages: dict[str, bytes] = {}
        if data.startswith(b"PK"):
            with zipfile.ZipFile(stream) as archive:
                root = archive.namelist()[0].split("/")[0]
                self.views = StateDictReader(archive.open(f"{root}/data.pkl")).load()
                self.storages = {key: archive.read(f"{root}/data/{key}") for key, *_ in self.views.values()}
        else:
            _magic, _version, _system, self.views, keys = (StateDictReader(stream).load() for _ in range(5))
            for key in keys:
                self.storages[key] = stream.read(4 * int.from_bytes(stream.read(8), "little"))

    def values(self, name: str, shape: tuple[int, ...]) -> bytes:
        view = self.views.get(name)
        if view is None or tuple(view.shape) != shape:
            raise ValueError(f"it has no tensor {name} of shape {shape}")
        return view.gather(self.storages[view.storage])


def backbone(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {
        f"conv{index}.{part}": Tensor(shape, checkpoint.values(f"features.{place}.{part}", shape))
        for index, (place, kernel) in enumerate(LAYERS.items())
        for part, shape in (("weight", kernel), ("bias", kernel[:1]))
    }


def heads(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {
        f"lin{index}.weight": Tensor((channels,), checkpoint.values(f"lin{index}.model.1.weight", (1, channels, 1, 1)))
        for index, (channels, *_) in enumerate(LAYERS.values())
    }


def write_safetensors(tensors: dict[str, Tensor], path: Path) -> None:
    index, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + 4 * math.prod(tensor.shape)
        index[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": (start, end)}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    # valctl keeps its data folder private, and this may be what creates it.
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(b"".join([struct.pack("<Q", len(header)), header, *(t.data for t in tensors.values())]))
    partial.replace(path)


def download(url: str, digest: str) -> bytes:
    print(f"Downloading {url}", file=sys.stderr)
    with urllib.request.urlopen(url, timeout=60) as reply:
        data: bytes = reply.read()
    if not hashlib.sha256(data).hexdigest().startswith(digest):
        raise ValueError(f"its SHA-256 does not start with {digest}")
    return data


def data_folder() -> Path:
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return Path(os.environ.get("VALCTL_HOME") or shared / "valctl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backbone", type=Path, help="a copy of alexnet-owt-7be5be79.pth")
    parser.add_argument("--heads", type=Path, help="a copy of lpips/weights/v0.1/alex.pth")
    parser.add_argument(
        "--out",
        type=Path,
        default=os.environ.get("VALCTL_LPIPS_WEIGHTS") or data_folder() / "lpips-alex.safetensors",
        help="default: %(default)s, where valctl looks",
    )
    args = parser.parse_args()
    tensors: dict[str, Tensor] = {}
    for extract, copy, (url, digest) in ((heads, args.heads, HEADS), (backbone, args.backbone, BACKBONE)):
        try:
            tensors |= extract(Checkpoint(copy.read_bytes() if copy else download(url, digest)))
        except Exception as error:  # A damaged pickle can raise anything.
            sys.exit(f"cannot use {copy or url} as the {extract.__name__}: {error}")
    try:
        write_safetensors(tensors, args.out)
    except OSError as error:
        sys.exit(f"cannot write {args.out}: {error}")
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
