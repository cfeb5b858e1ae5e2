#!/usr/bin/python3
"""A stand-in for an offline script: `render.py OUTPUT PROMPT SEED [REFERENCE]... [FLAG]...`.

It draws what model_server.py draws for the same request, and takes its flags.
"""

import itertools
import sys
import zlib
from pathlib import Path

from model_server import OUT_OF_MEMORY, die, parse_flags, picture

output, prompt, seed, *rest = sys.argv[1:]
references = list(itertools.takewhile(lambda word: not word.startswith("--"), rest))
sys.argv[1:] = ["--port", "0", *rest[len(references) :]]
flags = parse_flags()
print(*flags.say, sep="\n")
if flags.fail == "oom":
    die(1, f"torch.OutOfMemoryError: {OUT_OF_MEMORY}")
if flags.outputs != 0:
    key = f"{prompt} {[zlib.crc32(Path(path).read_bytes()) for path in references]} {seed}"
    Path(output).write_bytes(picture(flags, flags.size or "64x48", key))
