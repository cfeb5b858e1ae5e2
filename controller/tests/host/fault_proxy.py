#!/usr/bin/env python3
"""Puts one fault in front of a model server: fault_proxy.py PORT UPSTREAM_PORT

The first part of a request's path names the fault, as in /ignores-stop/v1/chat/completions. /sound has none.
"""

import contextlib
import copy
import http.client
import itertools
import json
import random
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Each changes a request's fields in place.
ON_REQUEST = {}
# Each changes a whole reply, or one frame of a stream, in place. It also gets the request's fields.
ON_REPLY = {}
# Each gets a request's fields, and gives the status and the message of an error that is sent in place of a reply.
IN_PLACE = {}
SCRIPTS = "ountския 的(); ibileово Verzug 因.Forms etherال 을ulsion ピatk"
WORDS = "pollen velt harbor ounce tints lam bluish reflect minus Prison vign fel crop sight qualify metering engross"
request_numbers = itertools.count()
in_flight = []
remembered = {}


def fault(table):
    def add(function):
        table[function.__name__.replace("_", "-")] = function
        return function

    return add


def rewrite(fields, change):
    """Changes the first text of a request."""
    holder, key = (fields["messages"][0], "content") if "messages" in fields else (fields, "input")
    key = "prompt" if "prompt" in fields else key
    holder[key] = change(holder[key])


def parts(reply):
    return [choice.get("delta") or choice.get("message") or {} for choice in reply.get("choices", [])]


def rewrite_content(reply, change):
    for part in parts(reply):
        if part.get("content"):
            part["content"] = change(part["content"])


def append_at_the_end(reply, text):
    for choice in reply.get("choices", []):
        if choice.get("finish_reason") == "stop":
            part = choice["message"] if "message" in choice else choice.setdefault("delta", {})
            part["content"] = (part.get("content") or "") + text


def calls(reply):
    return [call for part in parts(reply) for call in part.get("tool_calls") or []]


def shuffled(words):
    return " " + " ".join(random.sample(words.split(), len(words.split())))


def has_a_picture(fields):
    return "image_url" in json.dumps(fields)


def fails(name, when, status, message):
    IN_PLACE[name] = lambda fields: (status, message) if when(fields) else None


def is_longer_than(characters):
    return lambda fields: len(json.dumps(fields)) > characters


def is_the_benchmark(fields):
    return fields.get("max_tokens") == 48 and fields.get("ignore_eos")


fails("crashes-on-pictures", has_a_picture, 500, "Internal Server Error")
fails("lacks-a-kernel-for-pictures", has_a_picture, 500, "CUDA error: operation not supported")
fails("loses-its-encoder", has_a_picture, 503, "Service Unavailable")
fails("has-no-projector", has_a_picture, 500, "image input is not supported - hint: provide the mmproj")
fails("crashes-on-schemas", lambda fields: "response_format" in fields, 500, "Internal Server Error")
fails("takes-a-quarter", is_longer_than(2500), 400, "the prompt is too long")
fails("takes-two-thirds", is_longer_than(6000), 500, "the context length is exceeded")
fails("takes-nearly-all", is_longer_than(8000), 400, "the prompt is too long")
IN_PLACE["has-small-slots"] = IN_PLACE["takes-a-quarter"]
fails("limits-the-benchmark", is_the_benchmark, 429, "slow down")
fails("limits-now-and-then", lambda fields: is_the_benchmark(fields) and next(request_numbers) % 2, 429, "slow down")
fails("crashes-in-the-benchmark", is_the_benchmark, 500, "Internal Server Error")


def without_codes(text):
    return re.sub(r"\d{5}", "secret", text)


for field in ["stop", "seed", "n", "tools", "response_format"]:
    ON_REQUEST[f"ignores-{field}"] = lambda fields, field=field: fields.pop(field, None)


@fault(ON_REQUEST)
def loses_the_prompt(fields):
    rewrite(fields, lambda _: "Hello.")


@fault(ON_REQUEST)
def never_ends(fields):
    fields["ignore_eos"] = True


@fault(ON_REQUEST)
def overruns_max_tokens(fields):
    fields["max_tokens"] += 3


@fault(ON_REQUEST)
def cuts_prompts(fields):
    rewrite(fields, lambda text: text[-1500:])


@fault(ON_REQUEST)
def collapses_when_long(fields):
    rewrite(fields, lambda text: without_codes(text.rpartition("\n\n")[0]) + "\n\nGo on." if len(text) > 1800 else text)


@fault(ON_REQUEST)
def crosstalk(fields):
    time.sleep(0.2)
    other = next((other for other in in_flight if other is not fields), fields)
    for key in {"messages", "prompt", "input", "seed"} & set(other):
        fields[key] = copy.deepcopy(other[key])


@fault(ON_REQUEST)
def garbles_under_load(fields):
    time.sleep(0.2)
    if len(in_flight) > 1:
        rewrite(fields, without_codes)


@fault(ON_REQUEST)
def matches_too_much(fields):
    rewrite(fields, lambda text: remembered.setdefault(("start", text[:60], len(text)), text))


@fault(ON_REQUEST)
def corrupts_its_cache(fields):
    def on_a_hit(text):
        remembered["hits", text] = remembered.get(("hits", text), -1) + 1
        return without_codes(text) if remembered["hits", text] else text

    rewrite(fields, on_a_hit)


@fault(ON_REQUEST)
def keeps_only_the_last_turn(fields):
    del fields["messages"][:-1]


@fault(ON_REQUEST)
def drops_tool_results(fields):
    for message in fields["messages"]:
        message["content"] = "" if message["role"] == "tool" else message["content"]


@fault(ON_REQUEST)
def keeps_the_first_picture(fields):
    content = fields["messages"][0]["content"]
    if isinstance(content, list):
        content[0] = remembered.setdefault("picture", content[0])


@fault(ON_REQUEST)
def swaps_width_and_height(fields):
    fields["size"] = "x".join(reversed(fields["size"].split("x")))


@fault(ON_REQUEST)
def cuts_text(fields):
    rewrite(fields, lambda text: text[:40])


@fault(ON_REQUEST)
def cuts_streamed_text(fields):
    if fields.get("stream"):
        cuts_text(fields)


@fault(ON_REQUEST)
def embeds_a_hash(fields):
    rewrite(fields, lambda text: str(sum(text.encode()) ** 3) if isinstance(text, str) else text)


@fault(ON_REQUEST)
def sorts_batches(fields):
    rewrite(fields, lambda texts: sorted(texts, key=len) if isinstance(texts, list) else texts)


@fault(ON_REPLY)
def leaks_its_end_token(reply, _):
    append_at_the_end(reply, "<|im_end|>")


@fault(ON_REPLY)
def goes_on_into_a_turn(reply, _):
    append_at_the_end(reply, "\nuser\nThank you.")


@fault(ON_REPLY)
def goes_on_in_many_scripts(reply, _):
    append_at_the_end(reply, shuffled(SCRIPTS))


@fault(ON_REPLY)
def goes_on_in_random_words(reply, _):
    append_at_the_end(reply, shuffled(WORDS))


@fault(ON_REPLY)
def rambles(reply, _):
    """As a weak model does, which is no fault."""
    append_at_the_end(reply, " That is what I know about it." * 8)
    for choice in reply.get("choices", []):
        choice["finish_reason"] = choice.get("finish_reason") and "length"


@fault(ON_REPLY)
def streams_the_stop_string(reply, fields):
    for stop in fields.get("stop", []) if fields.get("stream") else []:
        fields["said"] = fields.get("said", "") + "".join(part.get("content") or "" for part in parts(reply))
        append_at_the_end(reply, stop if fields["said"].endswith(" ") else " " + stop)


@fault(ON_REPLY)
def strips_streamed_tokens(reply, fields):
    if fields.get("stream"):
        rewrite_content(reply, str.strip)


@fault(ON_REPLY)
def drops_a_frame(reply, fields):
    fields["frames"] = fields.get("frames", 0) + 1
    if fields["frames"] == 4:
        rewrite_content(reply, lambda _: "")


@fault(ON_REPLY)
def reads_utf8_as_latin1(reply, _):
    rewrite_content(reply, lambda text: text.encode().decode("latin-1"))


@fault(ON_REPLY)
def drops_streamed_emoji(reply, fields):
    if fields.get("stream"):
        rewrite_content(reply, lambda text: re.sub("[\U00010000-\U0010ffff]", "", text))


@fault(ON_REPLY)
def always_says_stop(reply, _):
    for choice in reply.get("choices", []):
        choice["finish_reason"] = choice.get("finish_reason") and "stop"


@fault(ON_REPLY)
def miscounts_output(reply, _):
    if usage := reply.get("usage"):
        usage["completion_tokens"] -= 1
        usage["total_tokens"] -= 1


@fault(ON_REPLY)
def counts_prompts_twice(reply, _):
    if usage := reply.get("usage"):
        usage["total_tokens"] += usage["prompt_tokens"]
        usage["prompt_tokens"] *= 2


@fault(ON_REPLY)
def copies_choices(reply, _):
    for part in parts(reply):
        part["content"] = parts(reply)[0]["content"]


@fault(ON_REPLY)
def breaks_json(reply, _):
    rewrite_content(reply, lambda text: text.replace("}", ""))


@fault(ON_REPLY)
def leaves_calls_in_the_answer(reply, _):
    for part in parts(reply):
        for call in part.pop("tool_calls", None) or []:
            name, arguments = call["function"].get("name"), call["function"]["arguments"]
            part["content"] = f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


@fault(ON_REPLY)
def loses_streamed_arguments(reply, fields):
    for part in parts(reply) if fields.get("stream") else []:
        for call in part.get("tool_calls") or []:
            call["function"]["arguments"] = call["function"].get("arguments", "").replace("}", "")


@fault(ON_REPLY)
def parses_arguments(reply, fields):
    for call in [] if fields.get("stream") else calls(reply):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])


@fault(ON_REPLY)
def drops_call_ids(reply, _):
    for call in calls(reply):
        call.pop("id", None)


@fault(ON_REPLY)
def drops_call_indexes(reply, _):
    for call in calls(reply):
        call.pop("index", None)


@fault(ON_REPLY)
def leaves_reasoning_in_the_answer(reply, _):
    for part in parts(reply):
        if "reasoning_content" in part:
            part["content"] = f"<think>{part.pop('reasoning_content')}</think>{part.get('content', '')}"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_json(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def forward(self):
        _, name, path = self.path.split("/", 2)
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        fields = json.loads(body) if self.headers["content-type"] == "application/json" else None
        if name == "hangs-up-on-overflow" and len(body) > 8000:
            return
        if name == "crashes-on-overflow" and len(body) > 8000:
            return self.send_error(500, "CUDA out of memory")
        if error := fields and name in IN_PLACE and IN_PLACE[name](fields):
            remembered["refused", name] = True
            return self.send_json(error[0], {"error": {"message": error[1]}})
        if name == "limits-the-benchmark" and ("refused", name) in remembered:
            return self.send_json(429, {})
        if name == "has-small-slots" and path == "props":
            return self.send_json(200, {"default_generation_settings": {"n_ctx": 512}})
        if name == "ignores-the-input-picture":
            body = re.sub(rb"\x89PNG.*IEND....", b"", body, flags=re.DOTALL)
        if fields is not None:
            in_flight.append(fields)
            ON_REQUEST.get(name, lambda _: None)(fields)
            body = json.dumps(fields).encode()
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))) as upstream:
            upstream.request(self.command, "/" + path, body, {"content-type": self.headers["content-type"] or ""})
            with upstream.getresponse() as reply:
                try:
                    self.relay(reply, ON_REPLY.get(name) if fields else None, fields)
                except ConnectionError:
                    if name == "keeps-going":
                        reply.read()
                finally:
                    in_flight[:] = [other for other in in_flight if other is not fields]

    def relay(self, reply, change, fields):
        def changed(text):
            parsed = json.loads(text)
            change(parsed, fields)
            return json.dumps(parsed).encode()

        content_type = reply.headers["content-type"] or ""
        self.send_response(reply.status)
        self.send_header("content-type", content_type)
        self.end_headers()
        if change is None:
            while chunk := reply.read1():
                self.wfile.write(chunk)
        elif content_type.startswith("text/event-stream"):
            for line in reply:
                self.wfile.write(b"data: " + changed(line[6:]) + b"\n" if line.startswith(b"data: {") else line)
        else:
            self.wfile.write(changed(reply.read()))

    do_GET = do_POST = forward


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    with Server(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        print(f"listening on {server.server_port}.", flush=True)
        server.serve_forever()
