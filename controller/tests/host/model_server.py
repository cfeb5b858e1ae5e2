#!/usr/bin/python3
"""A stand-in for vLLM-Omni that misbehaves on request. It needs only the standard library.

Flags set how it starts and how it answers. A request's `behave` object overrides the flags for that request, as in
`params = { prompt = "x", behave = { fail = "oom" } }`. To add a route, write a function and decorate it with `@route`.
"""

import argparse
import base64
import contextlib
import itertools
import json
import os
import random
import signal
import socket
import socketserver
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler
from pathlib import Path

GPU_STATE = Path("/run/fake-gpu")
AMD_PASSES = Path("/sys/class/.passes")
CONTROL_DEVICE = Path("/dev/nvidiactl")
OUT_OF_MEMORY = (
    "CUDA out of memory. Tried to allocate 490.00 MiB. "
    "GPU 0 has a total capacity of 23.56 GiB of which 306.00 MiB is free."
)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument_group("the process").add_argument
    flag("--port", type=int, required=True)
    flag("--host", default="127.0.0.1")
    flag("--model", default="stand-in")
    flag("--other-model", action="append", default=[], help="list this one too")
    flag("--no-health", action="store_true", help="have no /health, like Ollama")
    flag("--reuse-port", action="store_true", help="listen with SO_REUSEPORT")
    flag("--load-s", type=float, default=0, help="refuse connections for this long first")
    flag("--start", choices=["exit", "hang", "oom"], help="fail instead of becoming ready")
    flag("--vram", type=int, default=0, help="MiB held from the start")
    flag("--worker-vram", type=int, help="MiB held by a child that leaves the session and ignores SIGTERM")
    flag("--say", action="append", default=[], help="a line to print at the start")
    flag("--burst", type=int, default=0, help="numbered lines to print at the start")
    flag("--progress", type=int, default=0, help="coloured updates to print at the start, with \\r and no newline")
    flag("--record", type=Path, help="a file that gets one line of JSON for the start and for each request")
    flag("--ignore", nargs=argparse.REMAINDER, help="the remaining words have no effect")

    flag = parser.add_argument_group("each reply").add_argument
    flag("--delay-s", type=float, default=0)
    flag("--gate", type=Path, help="answer only once this file exists")
    flag("--spike", type=int, default=0, help="further MiB held for --spike-ms")
    flag("--spike-ms", type=float, default=40)
    flag("--fail", choices=["oom", "http", "hidden", "exit", "hang", "html"])
    flag("--spin-s", type=float, default=0, help="keep a core busy for this long")
    flag("--most-at-once", type=int, help="a request that finds this many running ends as --overload says")
    flag("--overload", choices=["http", "exit"], default="http")
    flag("--max-references", type=int, help="an edit with more runs out of memory")

    flag = parser.add_argument_group("as requests add up").add_argument
    flag("--leak-vram", type=int, default=0, help="MiB that each request keeps")
    flag("--leak-ram", type=int, default=0, help="MiB that each request keeps")
    flag("--decay-s", type=float, default=0, help="each request takes this much longer than the last")
    flag("--level-off", type=int, default=sys.maxsize, help="those three stop after this many requests")
    flag("--fail-after", type=int, default=0, help="--fail spares this many requests")

    flag = parser.add_argument_group("each picture").add_argument
    flag("--noise", type=int, default=0, help="levels by which each sample may stray from the seed's picture")
    flag("--alpha", choices=sorted(ALPHAS), default="none")
    flag("--picture", choices=["black", "garbage", "truncated"], help="send this instead")
    flag("--size", help="use this size, whatever was asked for")
    flag("--outputs", type=int, help="send this many, whatever was asked for")
    flag("--fixed-seed", type=int, help="use this seed, whatever was asked for")
    flag("--compression", type=int, default=1, help="zlib's level, which changes the file but not the pixels")
    return parser.parse_args()


# Alpha from a pixel's place in the picture, which runs from 0 to 1.
ALPHAS: dict[str, Callable[[float, random.Random], int] | None] = {
    "none": None,
    "opaque": lambda place, rng: 255,
    "nearly-opaque": lambda place, rng: rng.randint(253, 255),
    "collapsed": lambda place, rng: 255 if place < 0.035 else 0,
    "cutout": lambda place, rng: 255 if 0.3 < place < 0.7 else 0,
}


def png(width: int, rows: list[bytearray], compression: int) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    colour_type = 6 if len(rows[0]) == 4 * width else 2
    header = struct.pack(">IIBBBBB", width, len(rows), 8, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows), compression)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def picture(flags: argparse.Namespace, size: str, key: str) -> bytes:
    """Coloured blocks that depend only on `key`, then whatever fault the flags ask for."""
    if flags.picture == "garbage":
        return b"these bytes are no picture"
    width, height = map(int, size.split("x"))
    rng, alpha = random.Random(key), ALPHAS[flags.alpha]
    blocks = [[bytes(3) if flags.picture == "black" else rng.randbytes(3) for _ in range(8)] for _ in range(8)]
    rows = []
    for y in range(height):
        row = bytearray()
        for x in range(width):
            colour = blocks[8 * y // height][8 * x // width]
            if flags.noise:
                colour = bytes(min(255, max(0, level + rng.randint(-flags.noise, flags.noise))) for level in colour)
            row += colour
            if alpha:
                row.append(alpha((y * width + x) / (width * height), rng))
        rows.append(row)
    whole = png(width, rows, flags.compression)
    return whole[: len(whole) // 2] if flags.picture == "truncated" else whole


def hold_vram(mib: int) -> None:
    """Tells the stand-in NVML what this process holds on its first card, which, as in vLLM, must be a number."""
    if GPU_STATE.is_dir():
        card = int(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or 0)
        draft = GPU_STATE / f".{os.getpid()}-{time.monotonic_ns()}"
        draft.write_text(f"{mib} gpu={card}")
        draft.replace(GPU_STATE / str(os.getpid()))
    if AMD_PASSES.exists():
        under_way = int(AMD_PASSES.read_text()) + 1
        while int(AMD_PASSES.read_text()) <= under_way:
            time.sleep(0.001)


def record(flags: argparse.Namespace, **facts: object) -> None:
    if flags.record:
        with flags.record.open("a") as file:
            file.write(json.dumps(facts) + "\n")


def die(code: int, last_words: str) -> None:
    sys.stdout.flush()
    print(last_words, file=sys.stderr, flush=True)
    os._exit(code)


def hang() -> None:
    while True:
        time.sleep(3600)


class Refusal(Exception):
    """Ends a request with vLLM's error body."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Request(BaseHTTPRequestHandler):
    """One connection. While a route runs, `fields`, `files` and `flags` are those of its request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def dispatch(self) -> None:
        try:
            self.read_body()
            behave = self.fields.get("behave", {})
            overrides = json.loads(behave) if isinstance(behave, str) else behave
            self.flags = argparse.Namespace(**{**vars(self.server.flags), **overrides})
            if self.command != "GET":
                files = [[name, len(content)] for name, content in self.files]
                record(self.flags, path=self.path, fields=self.fields, files=files)
            if (self.command, self.path) not in ROUTES:
                raise Refusal(404, "Not Found")
            ROUTES[self.command, self.path](self)
        except Refusal as refusal:
            error = {"message": str(refusal), "type": "InternalServerError", "param": None, "code": refusal.status}
            self.send_json({"error": error}, refusal.status)

    do_GET = do_POST = do_DELETE = dispatch

    def read_body(self) -> None:
        self.fields, self.files = {}, []
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_content_type() == "application/json":
            self.fields = json.loads(body)
        elif self.headers.get_content_type() == "multipart/form-data":
            heading = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            for part in BytesParser().parsebytes(heading + body).get_payload():
                name, content = part.get_param("name", header="Content-Disposition"), part.get_payload(decode=True)
                if part.get_filename() is None:
                    self.fields[name] = content.decode()
                else:
                    self.files.append((name, content))
        elif body:
            raise Refusal(400, "Unsupported Media Type")

    def send(self, body: bytes, content_type: str, status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def send_json(self, body: object, status: int = 200) -> None:
        self.send(json.dumps(body).encode(), "application/json", status)

    def log_request(self, code: object = "-", size: object = "-") -> None:
        print(f'INFO: "{self.requestline}" {code}', flush=True)


Route = Callable[[Request], None]
ROUTES: dict[tuple[str, str], Route] = {}


def route(method: str, path: str) -> Callable[[Route], Route]:
    return lambda function: ROUTES.setdefault((method, path), function)


RUNNING: set[int] = set()
RUNNING_LOCK = threading.Lock()


SERVED = itertools.count(1)
HOARD: list[bytes] = []


def age(flags: argparse.Namespace) -> None:
    served = next(SERVED)
    if served <= flags.fail_after:
        flags.fail = None
    if served <= flags.level_off:
        HOARD.append(b"x" * (flags.leak_ram << 20))
    if flags.leak_vram:
        hold_vram(flags.vram + flags.leak_vram * min(served, flags.level_off))
    flags.delay_s += flags.decay_s * min(served, flags.level_off)


def work(flags: argparse.Namespace) -> None:
    age(flags)
    until = time.monotonic() + flags.spin_s
    while time.monotonic() < until:
        pass
    with RUNNING_LOCK:
        if flags.most_at_once is not None and len(RUNNING) >= flags.most_at_once:
            flags.fail = flags.overload
            return
        RUNNING.add(threading.get_ident())
    time.sleep(flags.delay_s)
    with RUNNING_LOCK:
        RUNNING.remove(threading.get_ident())


@contextlib.contextmanager
def generation(flags: argparse.Namespace, what: str) -> Iterator[dict]:
    """The time, memory and failures that every generating route shares. Gives the reply's `metrics`."""
    start = time.monotonic()
    print(f"{what} started", flush=True)
    while flags.gate and not os.path.exists(flags.gate):
        time.sleep(0.01)
    if flags.spike:
        hold_vram(flags.vram + flags.spike)
        time.sleep(flags.spike_ms / 1000)
        hold_vram(flags.vram)
    work(flags)
    match flags.fail:
        case "oom":
            raise Refusal(500, f"{what} failed: {OUT_OF_MEMORY}")
        case "http" | "hidden":
            raise Refusal(500 if flags.fail == "http" else 200, f"{what} failed: the stand-in was told to fail")
        case "exit":
            die(9, "FATAL: the engine died in a request")
        case "hang":
            hang()
    metrics = {"peak_memory_mb": flags.vram + flags.spike or None}
    yield metrics
    metrics["stage_durations"] = {"queue_wait_ms": 0.2, "stage_0_gen_ms": (time.monotonic() - start) * 1000}


@route("GET", "/health")
def health(request: Request) -> None:
    if request.flags.no_health:
        raise Refusal(404, "page not found")
    request.send_json({"status": "healthy"})


@route("GET", "/v1/models")
def models(request: Request) -> None:
    names = [request.flags.model, *request.flags.other_model]
    request.send_json({"object": "list", "data": [{"id": name, "root": name, "owned_by": "vllm"} for name in names]})


@route("GET", "/version")
def version(request: Request) -> None:
    request.send_json({"version": "0.32.0"})


def send_pictures(request: Request, what: str, references: list[bytes]) -> None:
    flags, fields = request.flags, request.fields
    if not isinstance(fields.get("prompt"), str):
        raise Refusal(400, "body.prompt: Input should be a valid string")
    if fields.get("model", flags.model) != flags.model:
        raise Refusal(400, "Model mismatch")
    if flags.fail == "html":
        return request.send(b"<html>It works!</html>", "text/html")
    size = flags.size or fields.get("size", "64x48")
    seed = fields.get("seed", random.getrandbits(32)) if flags.fixed_seed is None else flags.fixed_seed
    count = int(fields.get("n", 1)) if flags.outputs is None else flags.outputs
    key = f"{fields['prompt']} {[zlib.crc32(reference) for reference in references]}"
    with generation(flags, what) as metrics:
        pictures = [picture(flags, size, f"{key} {int(seed) + index}") for index in range(count)]
    data = [{"b64_json": base64.b64encode(one).decode(), "url": None, "revised_prompt": None} for one in pictures]
    request.send_json({"created": 1, "data": data, "output_format": "png", "size": size, "metrics": metrics})


@route("POST", "/v1/images/generations")
def generations(request: Request) -> None:
    send_pictures(request, "Image generation", [])


@route("POST", "/v1/images/edits")
def edits(request: Request) -> None:
    references = [content for name, content in request.files if name == "image"]
    if not references:
        raise Refusal(422, "Field 'image' or 'url' is required")
    if request.flags.max_references is not None and len(references) > request.flags.max_references:
        request.flags.fail = "oom"
    send_pictures(request, "Image edit", references)


def take_gpu(mib: int) -> None:
    if CONTROL_DEVICE.exists():
        os.open(CONTROL_DEVICE, os.O_RDONLY)
    hold_vram(mib)


def start_worker(mib: int) -> None:
    """Returns once a child that is hard to stop holds its memory."""
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        take_gpu(mib)
        os.write(writing, b"!")
        hang()
    os.read(reading, 1)


def load(flags: argparse.Namespace) -> None:
    """Everything before the port opens."""
    in_use = sorted(int(path.name) for path in GPU_STATE.glob("[0-9]*") if Path("/proc", path.name).exists())
    record(flags, argv=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), pid=os.getpid(), others_on_gpu=in_use)
    if flags.vram:
        take_gpu(flags.vram)
    if flags.worker_vram is not None:
        start_worker(flags.worker_vram)
    for line in flags.say:
        print(line)
    print("".join(f"line {number}\n" for number in range(flags.burst)), end="", flush=True)
    for step in range(1, flags.progress + 1):
        os.write(1, b"\r\x1b[32mloading \xff %d/%d\x1b[0m" % (step, flags.progress))
    time.sleep(flags.load_s)
    match flags.start:
        case "exit":
            die(7, "FATAL: the weights are damaged")
        case "oom":
            die(1, f"torch.OutOfMemoryError: {OUT_OF_MEMORY}")
        case "hang":
            hang()


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, flags: argparse.Namespace) -> None:
        super().__init__((flags.host, flags.port), Request, bind_and_activate=False)
        self.flags = flags
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, flags.reuse_port)
        self.server_bind()
        self.server_activate()


def main() -> None:
    flags = parse_flags()
    load(flags)
    with Server(flags) as server:
        print("Starting vLLM API server", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
