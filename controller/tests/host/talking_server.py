#!/usr/bin/env python3
"""A chat server with a prefix cache, whose words are its tokens. Its reply depends only on the turn."""

import argparse
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--record", help="a file that gets each request, with the number of those in flight")
parser.add_argument("--no-cache", action="store_true")
parser.add_argument("--context", type=int, default=10**9, help="count no more tokens than this")
parser.add_argument("--read-s", type=float, default=0, help="for each token that is not cached")
parser.add_argument("--part-at", type=int, help="give another reply at this turn")
parser.add_argument("--fail-at", type=int, help="answer this turn with HTTP 500")
FLAGS = parser.parse_args()
LOCK = threading.Lock()
CACHE: list[list[str]] = []
IN_FLIGHT: set[int] = set()


class Handler(BaseHTTPRequestHandler):
    def reply(self, status: int, content_type: str, body: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self) -> None:
        self.reply(200, "application/json", json.dumps({"data": [{"id": "talker"}]}))

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        messages = asked["messages"]
        words = [word for message in messages for word in [message["role"], *(message["content"] or "").split()]]
        turn = 1 + sum(message["role"] == "assistant" for message in messages)
        with LOCK:
            IN_FLIGHT.add(threading.get_ident())
            cached = max((len(os.path.commonprefix([words, seen])) for seen in CACHE), default=0)
            CACHE.extend([] if FLAGS.no_cache else [words])
            if FLAGS.record:
                with open(FLAGS.record, "a") as file:
                    file.write(json.dumps(asked | {"in_flight": len(IN_FLIGHT), "at": time.monotonic()}) + "\n")
        time.sleep(FLAGS.read_s * (len(words) - cached))
        with LOCK:
            IN_FLIGHT.remove(threading.get_ident())
        if turn == FLAGS.fail_at:
            return self.reply(500, "application/json", json.dumps({"error": "this turn broke"}))
        delta = {"content": f"That was turn {turn}, {'alas' if turn == FLAGS.part_at else 'indeed'}."}
        if asked.get("tools") and messages[-1]["role"] == "user":
            function = {"name": asked["tools"][0]["function"]["name"], "arguments": "{}"}
            delta = {"tool_calls": [{"index": 0, "id": f"call-{os.getpid()}", "function": function}]}
        usage = {"prompt_tokens": min(len(words), FLAGS.context), "completion_tokens": 5}
        usage["prompt_tokens_details"] = {"cached_tokens": min(cached, FLAGS.context)}
        frame = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}
        return self.reply(200, "text/event-stream", f"data: {json.dumps(frame)}\n\ndata: [DONE]\n\n")


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", FLAGS.port), Handler).serve_forever()
