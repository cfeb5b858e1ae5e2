#!/usr/bin/env python3
"""Records every POST exactly, and fails it: recording_server.py PORT FILE [FIELD].

It refuses a request that has FIELD, answers those that measure a prompt's length, and gives all others HTTP 500.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, FILE, *REFUSED = sys.argv[1:4]


def parts(body: str, boundary: str) -> list[list[str]]:
    """The headers and the content of each part of a form."""
    return [part.split("\r\n\r\n", 1) for part in body.split(f"--{boundary}")[1:-1]]


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self) -> None:
        self.reply(200, {"data": [{"id": "recorder"}], "paths": {"/v1/videos": ["input_references"]}})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode("latin-1")
        headers = {name.lower(): value for name, value in self.headers.items()}
        headers["content-type"], _, boundary = headers["content-type"].partition("; boundary=")
        del headers["host"], headers["content-length"]
        for field in REFUSED:
            if f'"{field}"' in body:
                return self.reply(400, {"error": f"unknown field {field}"})
        if re.search(r'"max_tokens":1\b', body):
            choice = {"message": {"content": "a"}, "finish_reason": "length"}
            return self.reply(200, {"choices": [choice], "usage": {"prompt_tokens": 20 + 2 * len(body.split())}})
        request = {"path": self.path, "headers": headers, "body": parts(body, boundary) if boundary else body}
        with open(FILE, "ab", buffering=0) as file:
            file.write(json.dumps(request).encode() + b"\n")
        print("RuntimeError: the recorder fails every request", flush=True)
        return self.reply(500, {"error": "it broke"})


server = ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler)
print(f"listening on {server.server_port}.", flush=True)
server.serve_forever()
