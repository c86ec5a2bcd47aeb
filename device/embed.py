#!/usr/bin/env python3
"""Usage: embed.py NAME PTX OUTPUT. Writes a C file that holds the PTX as the string NAME.

Each kernel is also told its block size, which clang cannot say for OpenCL C. Without it the driver
may give a thread more registers than a whole block can have. Those that work on large buffers
are told that one block may fill a multiprocessor, or it may halve their registers and spill.
"""
import re
import sys
from pathlib import Path

name, source, target = sys.argv[1:]
args = Path(__file__).with_name("kernels").joinpath("args.h").read_bytes()
(threads,) = re.findall(rb"#define BW_KERNEL_THREADS (\d+)", args)
ptx = Path(source).read_bytes()
ptx = re.sub(rb"(\.entry [^)]*\))", rb"\1\n.maxntid " + threads + b", 1, 1", ptx)
data = re.sub(rb"(\.entry byway_(?:execute|ll)\([^)]*\))", rb"\1\n.minnctapersm 1", ptx) + b"\0"
with open(target, "w", encoding="ascii") as file:
    file.write(f"const char {name}[] = {{\n")
    for at in range(0, len(data), 24):
        file.write(",".join(str(byte) for byte in data[at : at + 24]) + ",\n")
    file.write("};\n")
