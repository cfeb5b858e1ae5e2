#!/usr/bin/python3
"""Adds chat, speech, audio, video and /metrics to model_server.py, whose flags and `behave` object it shares.

`--like` picks whose wire format to speak. A request with an odd seed also takes the overrides in `behave.odd`.
"""

import argparse
import base64
import contextlib
import functools
import itertools
import json
import math
import re
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import model_server
from model_server import ROUTES, Refusal, Request, Route, generation, record, route

RELEASES = ["0.20", "0.30", "0.32"]
GAUGES = {
    "sglang": ("sglang:num_running_reqs", "sglang:num_queue_reqs"),
    "llama.cpp": ("llamacpp:requests_processing", "llamacpp:requests_deferred"),
    **dict.fromkeys(RELEASES, ("vllm_omni:num_requests_running", "vllm_omni:num_requests_waiting")),
}


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flag = parser.add_argument
    flag("--like", choices=[*GAUGES, "transformers", "tgi", "openai"], default="0.32")
    flag("--max-num-seqs", type=int, default=1000, help="further requests wait")
    flag("--newest-first", action="store_true", help="of the waiting requests")
    flag("--lose-scrape", type=int, help="answer this request for /metrics with 503")
    flag("--open-after-scrapes", type=int, default=0, help="hold requests until /metrics has been asked this often")
    flag("--stagger-s", type=float, default=0, help="further delay for each step of the seed modulo 4")
    flag("--chunks", type=int, default=5, help="pieces of a streamed reply")
    flag("--writing-s", type=float, default=0, help="from the first piece to the last")
    flag("--stream-fault", choices=["error", "error-line", "cut", "unfinished"], help="what follows the first piece")
    flag("--second-use", choices=["close", "half-answer"], help="what a connection's second chat request gets")
    flag("--drop", action="store_true", help="close the connection without a word")
    flag("--finish", default="stop", help="the finish reason")
    flag("--call", nargs=2, help="also call a tool: its name and its arguments")
    flag("--cache", choices=["said", "unsaid", "off"], default="unsaid", help="what usage says of repeated prompts")
    flag("--several-pictures", help="the field for a video's pictures that /openapi.json lists")
    flag("--word", default="word ", help="the text of each piece")
    flag("--replies", type=Path, help="a JSON object of prompts and their replies, which are sent word by word")
    flag("--doubt", type=float, default=0.1, help="with --replies and `logprobs`, the chance of the token not chosen")
    flag("--sound", type=Path, help="speak this file of 16-bit samples")
    flag("--tokens", type=int, default=20, help="what the counters say; none is sent if negative")
    flag("--context", type=int, help="count a prompt's words and a template of 20 tokens, and cut it to this many")
    flag("--reasoning-s", type=float, help="reason for this long before the first content")
    flag("--replay", type=Path, help="answer a chat with this file")
    flag("--bytewise", action="store_true", help="send a stream one byte at a time")
    flag("--sound-s", type=float, default=1.5)
    flag("--sound-rate", type=int, default=24000)
    flag("--silent", action="store_true")
    flag("--frames", type=int, help="make this many, whatever was asked for")
    flag("--black", action="store_true")
    flag("--conflicts", type=int, default=0, help="answer this many deletions of a job with 409")
    for name in ["--omni", "--trust-remote-code", "--enforce-eager"]:
        flag(name, action="store_true", help="vLLM's, without effect")
    for name in ["num-gpus", "diffusion-load-format", "boundary-ratio", "flow-shift", "gpu-memory-utilization"]:
        flag(f"--{name}", help="vLLM's, without effect")
    for name in ["--stage-init-timeout", "--init-timeout"]:
        flag(name, help="vLLM's, without effect")
    own, sys.argv[1:] = parser.parse_known_args()
    return argparse.Namespace(**vars(own), **vars(model_server.parse_flags()))


class Engine:
    """The queue that every generating request goes through. A video job leaves it once accepted."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.running = self.scrapes = 0
        self.queue: list[object] = []

    @contextlib.contextmanager
    def turn(self, flags: argparse.Namespace) -> Iterator[None]:
        with self.changed:
            self.queue.append(ticket := object())
            self.changed.wait_for(
                lambda: self.running < flags.max_num_seqs and self.queue[-1 if flags.newest_first else 0] is ticket
            )
            self.queue.remove(ticket)
            self.running += 1
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.scrapes >= flags.open_after_scrapes)
        try:
            yield
        finally:
            with self.changed:
                self.running -= 1
                self.changed.notify_all()


ENGINE = Engine()


def queued(function: Route) -> Route:
    def in_turn(request: Request) -> None:
        flags, seed = request.flags, int(request.fields.get("seed", 0))
        vars(flags).update(getattr(flags, "odd", {}) if seed % 2 else {})
        flags.delay_s += flags.stagger_s * (seed % 4)
        with ENGINE.turn(flags):
            function(request)

    return in_turn


@route("GET", "/metrics")
def metrics_page(request: Request) -> None:
    if request.flags.like not in GAUGES:
        raise Refusal(404, "Not Found")
    with ENGINE.changed:
        ENGINE.scrapes += 1
        ENGINE.changed.notify_all()
        lost, counts = ENGINE.scrapes == request.flags.lose_scrape, (ENGINE.running, len(ENGINE.queue))
    if lost:
        raise Refusal(503, "busy")
    if request.flags.like in RELEASES and counts == (1, 0):
        # The real one publishes its gauges as a request arrives, before that is handed on.
        counts = (0, 1)
    gauges = zip(GAUGES[request.flags.like], counts, strict=True)
    page = "".join(f'# TYPE {name} gauge\n{name}{{model_name="m"}} {count}.0\n' for name, count in gauges)
    request.send(page.encode(), "text/plain; version=0.0.4")


@route("GET", "/version")
def version(request: Request) -> None:
    if request.flags.like not in GAUGES:
        raise Refusal(404, "Not Found")
    model_server.version(request)


@route("GET", "/openapi.json")
def routes_page(request: Request) -> None:
    if request.flags.several_pictures is None:
        raise Refusal(404, "Not Found")
    request.send_json({"paths": {"/v1/videos": {"input_reference": {}, request.flags.several_pictures: {}}}})


def stream(request: Request, content_type: str, pieces: Iterable[bytes], headers: dict | None = None) -> None:
    """A chunked body, which lacks its last chunk under `--stream-fault cut`."""
    request.send_response(200)
    for name, value in {"Content-Type": content_type, "Transfer-Encoding": "chunked", **(headers or {})}.items():
        request.send_header(name, value)
    request.end_headers()
    for piece in pieces:
        for part in [bytes([byte]) for byte in piece] if request.flags.bytewise else [piece]:
            request.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))
    if request.flags.stream_fault == "cut":
        request.close_connection = True
    else:
        request.wfile.write(b"0\r\n\r\n")


def send_whole(request: Request, content_type: str, body: bytes, headers: dict) -> None:
    request.send_response(200)
    for name, value in {"Content-Type": content_type, "Content-Length": len(body), **headers}.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def paced(flags: argparse.Namespace) -> Iterator[int]:
    """Numbers the pieces at their times, which are counted from the first so that lateness does not add up."""
    start = time.monotonic()
    for index in range(1 if flags.stream_fault else flags.chunks):
        time.sleep(max(0, start + flags.writing_s * index / max(1, flags.chunks - 1) - time.monotonic()))
        yield index


def event(body: object, name: str = "") -> bytes:
    return ((name and f"event: {name}\n") + f"data: {json.dumps(body, ensure_ascii=False)}\n\n").encode()


@functools.cache
def voice(seconds: float, rate: int, silent: bool) -> bytes:
    """A hum that rises and falls like syllables, at an uneven pace."""

    def level(index: int) -> int:
        at = index / rate
        return round(9000 * math.sin(index / 9) * math.sin(11 * at + 3 * math.sin(1.7 * at) + math.sin(4.3 * at)) ** 2)

    levels = [0 if silent else level(index) for index in range(round(seconds * rate))]
    return struct.pack(f"<{len(levels)}h", *levels)


def wav_header(rate: int, size: int | None) -> bytes:
    whole, data = (0xFFFFFFFF, 0xFFFFFFFF) if size is None else (36 + size, size)
    return struct.pack("<4sI8sIHHIIHH4sI", b"RIFF", whole, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", data)


def share(samples: bytes, index: int, count: int) -> bytes:
    return samples[2 * (len(samples) // 2 * index // count) : 2 * (len(samples) // 2 * (index + 1) // count)]


SEEN_PROMPTS: set[str] = set()


def usage_of(flags: argparse.Namespace, fields: dict, choices: int) -> dict:
    prompt = json.dumps(fields["messages"])
    usage = {"prompt_tokens": 100, "completion_tokens": 0 if flags.like == "0.20" else flags.tokens * choices}
    if flags.context:
        usage["prompt_tokens"] = min(
            flags.context, 20 + sum(len(said["content"].split()) for said in fields["messages"])
        )
    if flags.cache != "unsaid":
        usage["prompt_tokens_details"] = {"cached_tokens": 99 * (flags.cache == "said" and prompt in SEEN_PROMPTS)}
    SEEN_PROMPTS.add(prompt)
    return usage


@functools.cache
def scripted(path: Path) -> dict[str, str]:
    return json.loads(Path(path).read_text())


def logprobs(token: str, doubt: float) -> dict:
    top = [{"token": token, "logprob": math.log(1 - doubt)}, {"token": "other", "logprob": math.log(doubt)}]
    return {"logprobs": {"content": [top[0] | {"top_logprobs": top}]}}


def chat_frames(flags: argparse.Namespace, fields: dict) -> Iterator[bytes]:
    omni, counts = flags.like in RELEASES, flags.tokens >= 0
    modalities = fields.get("modalities", ["text", "audio"]) if omni else ["text"]
    with_metrics = omni and counts and (flags.like == "0.20" or fields.get("return_stage_metrics"))
    with_usage = counts and fields.get("stream_options", {}).get("include_usage")
    # vLLM-Omni and transformers ignore `n`.
    choices = range(fields.get("n", 1) if flags.like in ["llama.cpp", "sglang"] else 1)
    metrics = None

    def frame(delta: dict, modality: str = "text", choice: dict | None = None, **rest: object) -> bytes:
        own = {"modality": modality, "metrics": metrics} if omni else {}
        return event({"choices": [{"index": 0, "delta": delta, **(choice or {})}], **own, **rest})

    # vLLM, SGLang and llama.cpp send the role with the first token, and the others at once.
    role_waits = flags.like in GAUGES
    time.sleep(flags.delay_s if role_waits else 0)
    yield frame({"role": "assistant", "content": ""})
    time.sleep(0 if role_waits else flags.delay_s)
    if flags.reasoning_s is not None:
        yield frame({"reasoning_content": "Hmm."})
        time.sleep(flags.reasoning_s)
    if flags.replies:
        for word in re.findall(r"\s*\S+", scripted(flags.replies)[fields["messages"][-1]["content"]]):
            yield frame({"content": word}, choice=logprobs(word, flags.doubt) if fields.get("logprobs") else None)
    else:
        for _, index in ((piece, index) for piece in paced(flags) for index in choices):
            yield frame({"content": flags.word.upper() if index else flags.word}, choice={"index": index})
    if flags.call:
        name, arguments = flags.call
        yield frame({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": name, "arguments": arguments[:3]}}]})
        yield frame({"tool_calls": [{"index": 0, "function": {"arguments": arguments[3:]}}]})
    if flags.stream_fault == "error":
        yield event({"error": {"message": "the engine gave up", "code": 500}}) + b"data: [DONE]\n\n"
    if flags.stream_fault == "error-line":
        yield b'error: {"code":400,"message":"the context is full"}\n\ndata: [DONE]\n\n'
    if flags.stream_fault:
        return
    if with_metrics:
        stages = {"0": {"final_output_type": "text", "num_tokens_out": flags.tokens}}
        metrics = {"num_tokens_out": flags.tokens} | ({} if flags.like == "0.20" else {"stage_metrics": stages})
        yield frame({"content": ""})
    if "audio" in modalities:
        metrics = metrics and metrics | {"num_tokens_out": 900}
        for index in range(3):
            samples = share(voice(flags.sound_s, flags.sound_rate, flags.silent), index, 3)
            about = {"format": "wav", "sample_rate_hz": flags.sound_rate, "frame_count": len(samples) // 2}
            content = base64.b64encode(wav_header(flags.sound_rate, len(samples)) + samples).decode()
            yield frame({"content": content}, "audio", {"audio_metadata": about}, usage={"completion_tokens": 0})
    # llama.cpp counts each choice apart, and puts its timings on that choice's last frame.
    is_llama = flags.like == "llama.cpp"
    timings = {"timings": {"predicted_n": flags.tokens}} if is_llama and counts else {}
    for index in choices:
        end = {"index": index, "finish_reason": flags.finish}
        yield frame({}, modalities[-1], end, **({} if with_usage else timings))
        if with_usage and (is_llama or index == choices[-1]):
            usage = usage_of(flags, fields, 1 if is_llama else len(choices))
            yield event({"choices": [], "usage": usage} | timings | ({"metrics": metrics} if omni else {}))
    if flags.like != "transformers":
        yield b"data: [DONE]\n\n"


@route("POST", "/v1/chat/completions")
@queued
def chat(request: Request) -> None:
    flags, fields = request.flags, request.fields
    is_second_use, request.has_chatted = getattr(request, "has_chatted", False), True
    if flags.drop or (is_second_use and flags.second_use):
        request.wfile.write(b"HTTP/1.1 200 O" if flags.second_use == "half-answer" else b"")
        request.close_connection = True
        return
    if fields.get("model") != flags.model:
        raise Refusal(404, "The model does not exist.")
    if flags.like == "transformers" and (unknown := fields.keys() & {"modalities", "return_stage_metrics"}):
        return request.send_json({"detail": f"Unexpected fields in the request: {unknown}"}, 422)
    if flags.like == "openai" and "max_tokens" in fields:
        refusal = "Unsupported parameter: 'max_tokens' is not supported with this model."
        raise Refusal(400, f"{refusal} Use 'max_completion_tokens' instead.")
    if flags.like == "tgi" and (listed := fields.get("top_logprobs", 0)) > 5:
        error = {"error": f"Input validation error: `top_n_tokens` must be >= 0 and <= 5. Given: {listed}"}
        return (
            stream(request, "text/event-stream", [event(error)]) if fields["stream"] else request.send_json(error, 422)
        )
    if flags.replay:
        return stream(request, "text/event-stream; charset=utf-8", [Path(flags.replay).read_bytes()])
    if fields.get("stream") and not flags.fail:
        return stream(request, "text/event-stream; charset=utf-8", chat_frames(flags, fields))
    with generation(flags, "Chat"):
        choice = {"message": {"content": flags.word * flags.chunks}, "finish_reason": flags.finish}
    request.send_json({"choices": [choice], "usage": {"completion_tokens": flags.tokens}})


def speech_events(flags: argparse.Namespace, pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    def typed(kind: str, **rest: object) -> bytes:
        return event({"type": f"speech.audio.{kind}", **rest}, f"speech.audio.{kind}")

    for piece in pieces:
        audio = base64.b64encode(piece).decode()
        yield typed("delta", audio=audio, response_format=encoding, sample_rate=flags.sound_rate, channels=1)
    if flags.stream_fault == "error":
        yield typed("error", error={"message": "the engine gave up"})
    elif not flags.stream_fault:
        yield typed("done", usage={"output_tokens": flags.tokens})


@route("POST", "/v1/audio/speech")
@queued
def speech(request: Request) -> None:
    flags, fields = request.flags, request.fields
    if not isinstance(fields.get("input"), str):
        raise Refusal(400, "body.input: Input should be a valid string")
    if fields.get("task_type") == "Base":
        kind, _, clip = fields.get("ref_audio", "").partition(";base64,")
        if kind != "data:audio/wav" or not fields.get("ref_text"):
            raise Refusal(400, "Base needs ref_audio as a URL, and ref_text")
        clip = base64.b64decode(clip)
        if not 1 <= (len(clip) - 44) / int.from_bytes(clip[28:32], "little") <= 30:
            raise Refusal(400, "ref_audio must last from 1 to 30 s")
    with generation(flags, "Speech generation"):
        samples = (
            Path(flags.sound).read_bytes() if flags.sound else voice(flags.sound_s, flags.sound_rate, flags.silent)
        )
    encoding = fields.get("response_format", "wav")
    mode = fields.get("stream_format") or (fields.get("stream") and ("audio" if flags.like == "0.20" else "sse"))
    header = wav_header(flags.sound_rate, None if mode else len(samples)) if encoding == "wav" else b""
    headers = {"X-Audio-Sample-Rate": flags.sound_rate, "X-Audio-Channels": 1} if flags.like == "0.32" else {}
    pieces = (header * (index == 0) + share(samples, index, flags.chunks) for index in paced(flags))
    if mode == "sse":
        stream(request, "text/event-stream", speech_events(flags, pieces, encoding))
    elif mode:
        stream(request, f"audio/{encoding}", pieces, headers)
    else:
        send_whole(request, f"audio/{encoding}", header + samples, headers)


@route("POST", "/v1/audio/generate")
@queued
def audio(request: Request) -> None:
    if not request.fields.get("input", "").strip():
        raise Refusal(400, "body.input: must not be blank")
    try:
        with generation(request.flags, "Audio generation"):
            samples = voice(request.fields.get("audio_length", 1), 44100, request.flags.silent)
    except Refusal as refusal:
        raise Refusal(400, str(refusal)) from None
    if request.fields.get("response_format") == "pcm":
        # Two channels, which no header names.
        return request.send(b"".join(samples[at : at + 2] * 2 for at in range(0, len(samples), 2)), "audio/pcm")
    request.send(wav_header(44100, len(samples)) + samples, "audio/wav")


@functools.cache
def mp4(size: str, frames: int, fps: int, black: bool = False) -> bytes:
    source = f"{'color' if black else 'testsrc2'}=size={size}:rate={fps}"
    with tempfile.NamedTemporaryFile(suffix=".mp4") as file:
        words = f"ffmpeg -nostdin -v error -y -f lavfi -i {source} -frames:v {frames} -threads 1 -preset ultrafast"
        subprocess.run([*words.split(), "-pix_fmt", "yuv420p", file.name], check=True)
        return Path(file.name).read_bytes()


def render(flags: argparse.Namespace, fields: dict) -> tuple[bytes, dict]:
    start, frames = time.monotonic(), flags.frames or int(fields.get("num_frames", 5))
    with generation(flags, "Video generation") as figures:
        video = mp4(fields.get("size", "64x48"), frames, int(fields.get("fps", 8)), flags.black)
    return video, figures | {"inference_time_s": time.monotonic() - start}


def check_form(request: Request) -> None:
    if request.headers.get_content_type() != "multipart/form-data" or "prompt" not in request.fields:
        raise Refusal(400, "body.prompt: Field required")


@route("POST", "/v1/videos/sync")
@queued
def video_at_once(request: Request) -> None:
    check_form(request)
    video, figures = render(request.flags, request.fields)
    names = ["X-Inference-Time-S", "X-Stage-Durations", "X-Peak-Memory-MB"]
    headers = {name: json.dumps(figures[name[2:].lower().replace("-", "_")] or 0.0) for name in names}
    send_whole(request, "video/mp4", video, headers)


class Job:
    """A video, made in the background, whose routes exist until it is deleted."""

    numbers = itertools.count()

    def __init__(self, request: Request) -> None:
        self.flags, self.video, self.polls = request.flags, b"", []
        self.state = {"id": f"video_gen_{next(self.numbers)}", "object": "video", "status": "queued", "error": None}
        path = f"/v1/videos/{self.state['id']}"
        self.routes = {("GET", path): self.poll, ("GET", f"{path}/content"): self.content}
        self.routes["DELETE", path] = self.delete
        ROUTES.update(self.routes)
        request.send_json(self.state)
        threading.Thread(target=self.work, args=[request.fields], daemon=True).start()

    def work(self, fields: dict) -> None:
        self.state["status"] = "in_progress"
        try:
            self.video, figures = render(self.flags, fields)
            self.state |= figures | {"status": "completed"}
        except Refusal as refusal:
            self.state |= {"error": {"code": 500, "message": str(refusal)}, "status": "failed"}

    def poll(self, request: Request) -> None:
        self.polls.append(time.monotonic())
        state = dict(self.state)
        request.send_json(state, 500 if state["status"] == "failed" else 200)

    def content(self, request: Request) -> None:
        if self.state["status"] != "completed":
            raise Refusal(422 if self.state["status"] == "failed" else 404, "There is no video.")
        request.send(self.video, "video/mp4")

    def delete(self, request: Request) -> None:
        self.flags.conflicts -= 1
        if self.flags.conflicts >= 0:
            raise Refusal(409, "Try again.")
        for key in self.routes:
            del ROUTES[key]
        waits = [later - earlier for earlier, later in itertools.pairwise(self.polls)]
        record(self.flags, deleted=self.state["id"], status=self.state["status"], poll_waits_s=waits)
        request.send_json({"id": self.state["id"], "deleted": True})


@route("POST", "/v1/videos")
@queued
def video_job(request: Request) -> None:
    check_form(request)
    Job(request)


def main() -> None:
    flags = parse_flags()
    ROUTES["POST", "/v1/images/generations"] = queued(model_server.generations)
    model_server.load(flags)
    with model_server.Server(flags) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
