"""A batch scorer that transcribes speech with Whisper, and counts the words that differ from its text.

That text is the prompt of a `speech` case, and the reply of a `chat` case that also speaks.

It prints `wer` with the text's length as its weight, so `wer_mean` is all of a case's errors over all of its words.
Both texts go through Whisper's normaliser, so letter case, punctuation and "seven" for "7" are no errors.
It needs torch, transformers and ffmpeg.
"""

import argparse
import json
import sys

from transformers import pipeline

# Whisper writes these without spaces, so each character counts as a word.
UNSPACED = ["zh", "ja", "th", "lo", "my"]


def edits(wanted: list[str], heard: list[str]) -> int:
    """The fewest words to insert, delete or replace."""
    above = list(range(len(heard) + 1))
    for done, word in enumerate(wanted, 1):
        row = [done]
        for at, other in enumerate(heard):
            row.append(min(above[at] + (word != other), above[at + 1] + 1, row[at] + 1))
        above = row
    return above[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-small", help="a multilingual Whisper, by name or folder")
    parser.add_argument("--language", default="en", help="its two-letter code")
    args = parser.parse_args()
    whisper = pipeline("automatic-speech-recognition", args.model)
    settings = {"language": args.language, "task": "transcribe", "num_beams": 1}

    def words(text: str) -> list[str]:
        normalise = whisper.tokenizer.normalize if args.language == "en" else whisper.tokenizer.basic_normalize
        spaced: list[str] = normalise(text).split()
        return list("".join(spaced)) if args.language in UNSPACED else spaced

    for line in sys.stdin:
        sample = json.loads(line)
        if sample["medium"] != "audio":
            print(json.dumps({"skip": True}), flush=True)
            continue
        # Without timestamps, Whisper refuses more than 30 seconds.
        heard = whisper(sample["output"], return_timestamps=True, generate_kwargs=settings)["text"]
        wanted = words(sample["prompt"] if sample["reply"] is None else sample["reply"])
        weight = max(1, len(wanted))
        print(json.dumps({"wer": edits(wanted, words(heard)) / weight, "wer_weight": weight}), flush=True)


if __name__ == "__main__":
    main()
