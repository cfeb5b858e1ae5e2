"""Serves a Piper voice from Hugging Face on OpenAI's speech route, as whole WAV files."""

import argparse
import io
import json
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer

from huggingface_hub import hf_hub_download
from piper import PiperVoice


def load(name: str) -> PiperVoice:
    locale, speaker, quality = name.split("-")
    path = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{name}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in [path, f"{path}.json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="a name in rhasspy/piper-voices, such as en_US-ljspeech-medium")
    parser.add_argument("--port", type=int, required=True)
    args = parser.parse_args()
    voice = load(args.voice)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200 if self.path == "/health" else 404)
            self.end_headers()

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path != "/v1/audio/speech":
                return self.send_error(404)
            sound = io.BytesIO()
            with wave.open(sound, "wb") as file:
                voice.synthesize_wav(json.loads(body)["input"], file)
            self.send_response(200)
            self.send_header("Content-Type", "audio/wav")
            self.send_header("Content-Length", str(sound.tell()))
            self.end_headers()
            self.wfile.write(sound.getvalue())

    HTTPServer(("127.0.0.1", args.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
