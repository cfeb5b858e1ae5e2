#!/usr/bin/python3 -IS
"""Someone's own model service. It adds the MiB that it found in use to the file it is given, then takes the card."""

import ctypes
import os
import sys

nvml = ctypes.CDLL(os.path.join(os.path.dirname(sys.argv[1]), "../nvml.so"))
card, memory = ctypes.c_void_p(), (ctypes.c_ulonglong * 5)()
nvml.nvmlInit_v2()
nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(card))
memory[0] = 2 << 24 | ctypes.sizeof(memory)
nvml.nvmlDeviceGetMemoryInfo_v2(card, memory)
with open(sys.argv[1], "a") as starts:
    print(memory[4] >> 20, file=starts)
with open(f"/run/fake-gpu/.{os.getpid()}", "w") as draft:
    draft.write("20000")
os.rename(draft.name, f"/run/fake-gpu/{os.getpid()}")
os.execv("/usr/bin/sleep", ["sleep", "infinity"])
