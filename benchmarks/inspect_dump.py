"""Measure the peak memory of `sot inspect` on a dump that holds one large float16 tensor.

python benchmarks/inspect_dump.py [GIGABYTES]
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

BLOCK_ITEMS = 1 << 20


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def write_dump(file, blocks):
    count = blocks * BLOCK_ITEMS
    shape = b"\x08" + varint(count)
    output = b"\x08\x02\x1a" + varint(len(shape)) + shape + b"\x30" + varint(2 * count)
    header = b"\x1a" + varint(len(output)) + output
    block = np.random.default_rng(0).normal(0, 1000, BLOCK_ITEMS).astype("<f2")
    block[:2] = np.nan, np.inf
    with file.open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for _ in range(blocks):
            stream.write(block.tobytes())


def main(gigabytes):
    blocks = round(gigabytes * 2**30 / (2 * BLOCK_ITEMS))
    with tempfile.TemporaryDirectory() as folder:
        write_dump(Path(folder, "MatMul.big.1.1.1700000000000000"), blocks)
        command = [sys.executable, "-m", "sot", "inspect", folder, "--json"]
        [row] = json.loads(subprocess.check_output(command))["tables"]["float16_check"]
    assert row["nan"] == row["inf"] == blocks
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    print(f"{gigabytes} GiB: peak {megabytes:.0f} MB, {usage.ru_utime + usage.ru_stime:.1f} CPU s")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)
