"""Furnishes a home for plans/qwen-image-2.1.toml: a venv, a clone, a snapshot of the weights, and stored baselines."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

sys.path.append("/usr/local/bin")
from qwen_model import opaque_share, picture  # noqa: E402

HOME = Path.home()
CLONE = HOME / "vllm-omni"
PACKAGES = HOME / f"venv/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"


def write(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def entry_point(path: Path, function: str) -> None:
    write(path, f"#!{HOME}/venv/bin/python\nimport qwen_model\nqwen_model.{function}()\n").chmod(0o755)


def record(name: str, version: str, **direct_url: object) -> None:
    folder = PACKAGES / f"{name}-{version}.dist-info"
    write(folder / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    if direct_url:
        write(folder / "direct_url.json", json.dumps(direct_url))


def environment() -> None:
    venv.create(HOME / "venv", symlinks=True)
    shutil.copy(Path(__file__).with_name("qwen_model.py"), PACKAGES)
    write(PACKAGES / "stand-ins.pth", "/usr/local/bin\n")
    write(PACKAGES / "torch.py", "from qwen_model import Generator\nbfloat16 = 'bfloat16'\n")
    write(PACKAGES / "diffusers.py", "from qwen_model import DiffusionPipeline\n")
    entry_point(HOME / "venv/bin/vllm", "serve")
    entry_point(HOME / "venv/bin/pytest", "pytest")
    record("vllm", "0.31.0")
    record("torch", "2.13.0+cu130")
    record("transformers", "5.14.1")
    commit = {"vcs": "git", "commit_id": "122b1e11".ljust(40, "0")}
    record("diffusers", "0.41.0.dev0", url="https://me:hunter2@git.example/diffusers.git", vcs_info=commit)
    record("vllm_omni", "0.32.0rc1", url=CLONE.as_uri(), dir_info={"editable": True})


def clone() -> None:
    def git(*args: str) -> str:
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
        return subprocess.check_output(["git", "-C", CLONE, *identity, *args], text=True).strip()

    entry_point(CLONE / "examples/offline_inference/text_to_image/text_to_image.py", "offline")
    write(CLONE / "README.md", "A stand-in.\n")
    git("init", "-q", "-b", "main")
    git("remote", "add", "origin", "https://git.example/vllm-omni.git")
    git("add", ".")
    git("commit", "-qm", "Start")
    # No commit can be made to have the id that the plan pins, but git lets one stand in for it.
    pinned = "8484d85d1".ljust(40, "0")
    write(CLONE / ".git/refs/replace" / pinned, git("rev-parse", "HEAD") + "\n")
    write(CLONE / ".git/refs/heads/main", pinned + "\n")


def weights() -> None:
    model = HOME / "weights/hub/models--Qwen--Qwen-Image-2.1"
    index, tensors = b"{}", b"weights" * 1000
    for name, content, digest in [
        ("model_index.json", index, hashlib.sha1(b"blob %d\0" % len(index) + index)),
        ("transformer/model.safetensors", tensors, hashlib.sha256(tensors)),
    ]:
        link = model / "snapshots/790c92633540aa0cb11d9abf19eb46d861714758" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(write(model / "blobs" / digest.hexdigest(), content), link.parent))


def baselines() -> None:
    folder, samples = HOME / "baselines/q1d", []
    for fixture, prompt, size, psnr_db in [
        ("portrait", "A portrait by candlelight", "864x1152", 35.87),
        ("cutout", "A lantern on a transparent background", "832x1248", 47.49),
        ("spare", "One that the plan does not ask for", "64x64", 34.96),
    ]:
        content = picture(f"{prompt} 2300", size, psnr_db=psnr_db, opaque=opaque_share(prompt))
        name = write(folder / f"{fixture}-2300.png", content).name
        samples.append({"fixture": fixture, "seed": 2300, "file": name, "sha256": hashlib.sha256(content).hexdigest()})
    write(folder / "samples.json", json.dumps({"samples": samples}))


if __name__ == "__main__":
    environment()
    clone()
    weights()
    baselines()
