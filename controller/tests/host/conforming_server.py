#!/usr/bin/env python3
"""A stand-in that passes every conformance test, as a strong model on a sound engine would.

`fault_proxy.py` puts faults in front of it, for the tests that a model of 135M parameters cannot decide.
"""

import argparse
import base64
import contextlib
import hashlib
import itertools
import json
import os
import random
import re
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from model_server import png
from omni_model_server import voice, wav_header

CONTEXT = 2048
TOKEN_S = 0.002
RATE = 8000
FACTS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "hot": "cold",
    "ocean": "Pacific",
    "Juliet": "Shakespeare",
}
READ = r"(?:code is|number is|room is|is called|box is|lives in) (\w+)\."
STORY = [
    "The sea was calm when the old boat left the harbour.",
    "A storm came up from the west before noon.",
    "Nobody on board had seen such waves in many years.",
    "At last the captain saw a light on the rocks ahead.",
    "They rowed towards it with all of their strength.",
    "An otter watched them from behind some driftwood.",
    "Her brother mended nets while the kettle boiled.",
    "By morning every gull had flown inland.",
]
OPENINGS = itertools.cycle(STORY)
TOPICS = ["dog|puppy", "Stock|Shares", "cake|dessert", "plane|flight", "rain|storms", "goal|football"]
COLOURS = {(255, 230, 0): "Yellow", (220, 0, 0): "Red", (0, 40, 220): "Blue"}

prompts_seen = []
running = []


def colour_of(url):
    """Decodes a PNG as far as the top of its disc."""
    file = base64.b64decode(url.split(",")[1])
    data = zlib.decompressobj().decompress(file[file.index(b"IDAT") + 4 :])
    width = 3 * int.from_bytes(file[16:20], "big")
    above = bytearray(width)
    for y in range(40):
        kind, row = data[y * (width + 1)], bytearray(data[y * (width + 1) + 1 :][:width])
        for x in range(width):
            a, b, c = (row[x - 3], above[x], above[x - 3]) if x >= 3 else (0, above[x], 0)
            paeth = min(a, b, c, key=lambda near, guess=a + b - c: abs(guess - near))
            row[x] = (row[x] + [0, a, b, (a + b) // 2, paeth][kind]) % 256
        above = row
    return COLOURS[tuple(above[width // 2 :][:3])]


def read(fields):
    """The prompt's text, and the colour of its picture."""
    texts, colour = [json.dumps(tool) for tool in fields.get("tools", [])], None
    for message in fields.get("messages", [{"content": fields.get("prompt")}]):
        content = message["content"]
        for part in content if isinstance(content, list) else [{"text": content}]:
            colour = colour_of(part["image_url"]["url"]) if "image_url" in part else colour
            texts.append(part.get("text", "patch " * 32))
    return " ".join(texts), colour


def answer_to(fields, prompt, colour):
    """A short answer, or None for a story."""
    question = prompt.split("\n\n")[-1]
    if "response_format" in fields:
        properties = fields["response_format"]["json_schema"]["schema"]["properties"]
        values = {key: rule.get("const", rule.get("enum", [True])[-1]) for key, rule in properties.items()}
        return json.dumps(values, ensure_ascii=False)
    facts = [fact for word, fact in FACTS.items() if re.search(rf"\b{word}\b", question)]
    found = [colour] if colour else facts or re.findall(READ, prompt)
    preamble = " ".join(STORY) + " " if flags.wordy else ""
    return f"{preamble}It is {found[-1]}." if found else None


def choice_for(fields, prompt, colour, index):
    """Its tokens, each with the field that it belongs in, and its finish reason."""
    is_sampled = fields.get("temperature", 1)
    rng = random.Random(f"{fields.get('seed')} {index}" if is_sampled else 0)
    # Replies without a seed open in turn with each sentence, so that no two in a row are equal by chance.
    opening = [next(OPENINGS)] if is_sampled and fields.get("seed") is None else []
    sentences = itertools.chain(opening, (sentence for _ in itertools.count() for sentence in rng.sample(STORY, 8)))
    story = (word for sentence in sentences for word in sentence.split())
    answer = answer_to(fields, prompt, colour)
    words = itertools.chain((answer or "").split(), story if answer is None or fields.get("ignore_eos") else [])
    tokens = (("content", " " * (place > 0) + word) for place, word in enumerate(words))
    if flags.reasons and fields.get("chat_template_kwargs", {}).get("enable_thinking", True):
        tokens = itertools.chain([("reasoning_content", word) for word in ["Let", " me", " think."]], tokens)
    tokens = list(itertools.islice(tokens, fields["max_tokens"] + 1))
    finish = "length" if len(tokens) > fields["max_tokens"] else "stop"
    tokens = tokens[: fields["max_tokens"]]
    text = "".join(token for _, token in tokens)
    for stop in filter(text.__contains__, fields.get("stop", [])):
        return [("content", token) for token in re.findall(r"\s*\S+", text[: text.index(stop)])], "stop"
    return tokens, finish


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def begin(self, content_type, status=200):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.end_headers()

    def send_json(self, body, status=200):
        self.begin("application/json", status)
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        pages = {
            "/health": {},
            "/v1/models": {"data": [{"id": "conforming", "max_model_len": CONTEXT}]},
            "/slots": [{"is_processing": True} for _ in running],
        }
        self.send_json(pages.get(self.path, {}), 200 if self.path in pages else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        routes = {
            "chat": {"/v1/chat/completions": self.write, "/v1/completions": self.write},
            "completion": {"/v1/completions": self.write},
            "embedding": {"/v1/embeddings": self.embed},
            "image": {"/v1/images/generations": self.draw, "/v1/images/edits": self.draw},
            "speech": {"/v1/audio/speech": self.speak},
        }[flags.serves]
        if flags.api_key and self.headers["authorization"] != f"Bearer {flags.api_key}":
            return self.send_json({"error": "bad key"}, 401)
        if self.path not in routes:
            return self.send_json({"detail": "Not Found"}, 404)
        if self.path.endswith("edits"):
            parts = re.findall(rb'name="(\w+)"[^\0]*?\r\n\r\n(.*?)\r\n--', body, re.DOTALL)
            fields = {name.decode(): value.decode("latin-1") for name, value in parts}
        else:
            fields = json.loads(body)
        running.append(self)
        with contextlib.suppress(ConnectionError):
            routes[self.path](fields)
        running.remove(self)

    def write(self, fields):
        prompt, colour = read(fields)
        words = re.findall(r"\w+|\S", prompt)
        if len(words) + fields["max_tokens"] > CONTEXT:
            return self.send_json({"error": {"message": "the prompt is too long"}}, 400)
        cached = max((len(os.path.commonprefix([words, seen])) for seen in prompts_seen[-64:]), default=0)
        prompts_seen.append(words)
        choices = [choice_for(fields, prompt, colour, index) for index in range(fields.get("n", 1))]
        if "tools" in fields and fields["messages"][-1]["role"] != "tool":
            name = fields["tools"][0]["function"]["name"]
            pieces = [{"name": name, "arguments": '{"city": '}, {"arguments": '"Rome"}'}]
            pieces = pieces if fields["stream"] else [{"name": name, "arguments": '{"city": "Rome"}'}]
            calls = [{"index": 0, "id": "call_1", "function": piece} for piece in pieces]
            choices = [([("tool_calls", [call]) for call in calls], "tool_calls")]
        written = sum(len(tokens) for tokens, _ in choices)
        usage = {"prompt_tokens": len(words), "completion_tokens": written, "total_tokens": len(words) + written}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        (self.stream if fields["stream"] else self.send_whole)(choices, usage)

    def choice(self, index, part, said, finish):
        body = {part: said} if "chat" in self.path else {"text": said.get("content", "")}
        return {"index": index, "finish_reason": finish, **body}

    def send_whole(self, choices, usage):
        listed = []
        for index, (tokens, finish) in enumerate(choices):
            said = {}
            for field, token in tokens:
                said[field] = said[field] + token if field in said else token
            time.sleep(TOKEN_S * len(tokens))
            listed.append(self.choice(index, "message", said, finish))
        self.send_json({"choices": listed, "usage": usage})

    def stream(self, choices, usage):
        def send(frame):
            self.wfile.write(f"data: {json.dumps(frame)}\n\n".encode())

        self.begin("text/event-stream")
        for index, (tokens, finish) in enumerate(choices):
            for field, token in tokens:
                time.sleep(TOKEN_S)
                send({"choices": [self.choice(index, "delta", {field: token}, None)]})
            send({"choices": [self.choice(index, "delta", {}, finish)]})
        send({"choices": [], "usage": usage})
        self.wfile.write(b"data: [DONE]\n\n")

    def embed(self, fields):
        def embedding(text):
            rng = random.Random(text)
            return [bool(re.search(topic, text)) + rng.gauss(0, 0.1) for topic in TOPICS]

        texts = fields["input"] if isinstance(fields["input"], list) else [fields["input"]]
        self.send_json({"data": [{"index": index, "embedding": embedding(text)} for index, text in enumerate(texts)]})

    def draw(self, fields):
        width, height = map(int, fields["size"].split("x"))
        key = hashlib.sha256(f"{fields['prompt']} {fields['seed']} {fields.get('image')}".encode()).digest()
        rows = []
        for y in range(height):
            levels = (
                (key[c] + key[3 + c] * x // width + key[6 + c] * y // height) // 3
                for x in range(width)
                for c in range(3)
            )
            rows.append(bytearray(levels))
        self.send_json({"data": [{"b64_json": base64.b64encode(png(width, rows, 1)).decode()}]})

    def speak(self, fields):
        samples = voice(len(fields["input"]) / 15, RATE, False)
        self.begin("audio/wav")
        self.wfile.write(wav_header(RATE, len(samples)) + samples[:RATE])
        time.sleep(0.5 if fields.get("stream") else 0.05)
        self.wfile.write(samples[RATE:])


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--serves", default="chat")
    parser.add_argument("--reasons", action="store_true")
    parser.add_argument("--wordy", action="store_true")
    parser.add_argument("--api-key")
    flags = parser.parse_args()
    with Server(("127.0.0.1", flags.port), Handler) as server:
        print(f"listening on {server.server_port}.", flush=True)
        server.serve_forever()
