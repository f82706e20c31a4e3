"""Time reading CCU records, beside loops of `struct.unpack` over the same files.

    python benchmarks/inspect_ccu.py [RECORDS]

The records are a third each of tasks, wait signals and groups, in slices of 2 MB. Times are CPU
seconds, the best of three, with the files in the page cache.
"""

import gc
import random
import struct
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from sot import profiles
from sot.profiles.ccu_records import KINDS, read_records
from sot.profiles.scan import Scan, in_slice_order

LAYOUTS = {
    "task": struct.Struct("<HHIIIQ BB6xQQIIH2xIBBH 188x"),
    "wait_signal": struct.Struct("<HHIIIQ B7xQQIIBxHIBxHB 3xII16H16I 80x"),
    "group": struct.Struct("<HHIIIQ B7xQQIIBxHIBxHB BBBQ16H16I 80x"),
}
SLICE_BYTES = 2_000_000
NO_CHANNEL, NO_RANK = 0xFFFF, 0xFFFFFFFF


def make_record(kind, index, rng, names):
    header = (0x5A5A, 5500, 14, 4549, KINDS[kind].payload_bytes, 10**12 + index)
    item, group = rng.choice(names), rng.choice(names[:4])
    if kind == "task":
        return LAYOUTS[kind].pack(*header, 0, 1, item, group, 0, 8, 513, index, 1, 2, 300)
    peers = rng.sample(range(1, 8), rng.randint(1, 3))
    unused = 16 - len(peers)
    slots = (*peers, *[NO_CHANNEL] * unused, *peers, *[NO_RANK] * unused)
    own = (0, 3, 3, rng.randrange(1 << 24)) if kind == "group" else (210, 240)
    return LAYOUTS[kind].pack(*header, 0, item, group, 0, 8, 1, 513, index, 1, 300, 2, *own, *slots)


def make_profile(folder, count):
    rng = random.Random(0)
    names = [rng.getrandbits(64) for _ in range(16)]
    for turn, kind in enumerate(LAYOUTS):
        data = b"".join(make_record(kind, i, rng, names) for i in range(turn, count, 3))
        for number, start in enumerate(range(0, len(data), SLICE_BYTES)):
            file = folder / f"unaging.additional.ccu_{kind}_info.slice_{number}"
            file.write_bytes(data[start : start + SLICE_BYTES])


def slices(folder, kind):
    return in_slice_order(folder.glob(f"*ccu_{kind}_info*"))


def unpack_records(folder):
    records = {}
    for kind, layout in LAYOUTS.items():
        data = b"".join(file.read_bytes() for file in slices(folder, kind))
        records[kind] = [layout.unpack_from(data, at) for at in range(0, len(data), 256)]
    return records


def sot_records(folder):
    scan = Scan(folder, profiles.Options())
    return {kind: read_records(scan, slices(folder, kind), KINDS[kind]) for kind in KINDS}


def unpack_tables(folder):
    """The number of rows and the traffic, as `read_ccu` gives them."""
    records = unpack_records(folder)
    rows, traffic = len(records["task"]), Counter()
    for kind in ("wait_signal", "group"):
        for record in records[kind]:
            slots = zip(record[-32:-16], record[-16:], strict=True)
            peers = [rank for channel, rank in slots if channel != NO_CHANNEL and rank != NO_RANK]
            rows += len(peers)
            if kind == "group":
                traffic[(*record[7:10], frozenset(peers))] += record[-33]
    return rows, sorted(traffic.values())


def sot_tables(folder):
    tables = profiles.read_ccu(folder).tables
    rows = sum(len(tables[kind.table].rows) for kind in KINDS.values())
    return rows, sorted(row["bytes"] for row in tables["ccu_traffic"].dicts())


def sot_every_row(folder):
    tables = profiles.read_ccu(folder).tables
    return sum(1 for kind in KINDS.values() for _ in tables[kind.table].rows)


def seconds(function, folder):
    times = []
    for _ in range(3):
        gc.collect()
        start = time.process_time()
        result = function(folder)
        times.append(time.process_time() - start)
        del result
    return min(times)


def main(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_profile(folder, count)
        assert sot_tables(folder) == unpack_tables(folder)
        for job, loop, ours in (
            ("read the records", unpack_records, sot_records),
            ("and count rows, add up traffic", unpack_tables, sot_tables),
        ):
            slow, fast = seconds(loop, folder), seconds(ours, folder)
            print(f"{job:32} struct {slow:.2f} s   sot {fast:.3f} s   {slow / fast:.1f}x")
        print(f"{'and make every row a tuple':32} sot {seconds(sot_every_row, folder):.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
