#!/usr/bin/env python3
"""A stand-in for the plain routes: route_server.py PORT [FAULT]. It logs each request's path and headers."""

import hashlib
import json
import random
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULT = sys.argv[2] if len(sys.argv) > 2 else ""


def embedding(text):
    numbers = [byte - 128.0 for byte in hashlib.sha256(b"" if FAULT == "same" else text.encode()).digest()]
    faults = {"nan": [float("nan")] * 32, "zero": [0] * 32, "short": numbers[:8], "other": numbers[::-1]}
    faults["ragged"] = numbers[: len(text)]
    faults["random"] = [random.gauss(0, 1) for _ in range(1000)]
    return faults.get(FAULT, numbers)


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body, **headers):
        print(self.path, dict(self.headers), flush=True)
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {"data": [{"id": "plain"}]})

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if FAULT.startswith(("/", "http")) and self.path != FAULT:
            self.reply(302 if FAULT == "/login" else 307, {}, Location=FAULT)
        elif FAULT in ("401", "page"):
            self.reply(401 if FAULT == "401" else 200, "Sign in", **{"Content-Type": "text/html"})
        elif "input" in asked:
            texts = asked["input"] if isinstance(asked["input"], list) else [asked["input"]]
            self.reply(
                200, {"data": [{"embedding": embedding(text)} for text in texts[: 1 if FAULT == "one" else None]]}
            )
        else:
            tokens = [" It is", f" {asked['model']}."] if FAULT != "loop" else ["!"] * 200
            tokens = [asked["prompt"]] if FAULT == "echo" else tokens
            text = "".join(tokens)
            if asked.get("echo") and FAULT != "echo":
                text, tokens = asked["prompt"] + text, ["<s>", *asked["prompt"], *tokens]
            logprobs = {"tokens": tokens, "top_logprobs": [{own: -0.1} for own in tokens]}
            self.reply(200, {"choices": [{"text": text, "finish_reason": "length", "logprobs": logprobs}]})


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
