"""The HTTP side of the example servers: /health and OpenAI's /v1/images/generations."""

import json
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


def serve(answer: Callable[[dict[str, Any]], dict[str, Any]], port: int) -> None:
    """Answers one request at a time on loopback. `answer` turns a request's JSON into the reply's."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status: int, body: dict[str, Any]) -> None:
            encoded = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(encoded)))
            self.end_headers()
            self.wfile.write(encoded)

        def refuse(self, status: int, message: str) -> None:
            self.reply(status, {"error": {"message": message, "code": status}})

        def do_GET(self) -> None:
            if self.path != "/health":
                return self.refuse(404, "Not Found")
            self.reply(200, {"status": "healthy"})

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path != "/v1/images/generations":
                return self.refuse(404, "Not Found")
            try:
                self.reply(200, answer(json.loads(body)))
            except (KeyError, ValueError) as error:
                self.refuse(400, f"bad request: {error}")
            except RuntimeError as error:
                self.refuse(500, f"Image generation failed: {error}")

    HTTPServer(("127.0.0.1", port), Handler).serve_forever()
