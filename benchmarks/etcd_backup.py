"""Times a verified plain backup against `etcdctl snapshot save`, and measures its memory, on a real etcd.

    python benchmarks/etcd_backup.py [--megabytes 500]

Exits 1 if it takes over 2.5 times as long, needs 150 MB, or needs much more than for a tenth of the database.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.offline import TRIVET, measure
from tests.support import etcd

ROUNDS = 5
VALUE = 3500
"""Bytes, about those of a Pod. Small values are the hard case, since every page is checked."""


def grow(member, megabytes):
    def write(_):
        puts = [(f"/registry/pods/default/{os.urandom(8).hex()}", os.urandom(VALUE)) for _ in range(128)]
        member.call(
            "kv/txn", success=[{"requestPut": {"key": etcd.encoded(k), "value": etcd.encoded(v)}} for k, v in puts]
        )

    with ThreadPoolExecutor(2) as pool:
        while int(member.status()["dbSize"]) < megabytes * 1e6:
            list(pool.map(write, range(8)))
    return int(member.status()["dbSize"]) / 1e6


def rounds(member, out):
    """In turns, so that both meet the same load. Gives the median seconds of each, and our peak memory."""
    theirs, ours = [], []
    for _ in range(ROUNDS):
        out.mkdir()
        theirs.append(measure(etcd.program("etcdctl"), f"--endpoints={member.url}", "snapshot", "save", out / "it.db"))
        ours.append(measure(*TRIVET, "etcd", "backup", "--endpoints", member.url, "--to", out))
        shutil.rmtree(out)
    return *(statistics.median(seconds for seconds, _ in each) for each in (theirs, ours)), max(m for _, m in ours)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--megabytes", type=int, default=500)
    largest, memories = parser.parse_args().megabytes, []
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\ndatabase  etcdctl  trivet  ratio  memory")
    with tempfile.TemporaryDirectory() as folder, etcd.members(Path(folder)) as (member,):
        for megabytes in (largest / 10, largest):
            size = grow(member, megabytes)
            theirs, ours, memory = rounds(member, Path(folder, "out"))
            memories.append(memory)
            print(f"{size:5.0f} MB  {theirs:5.2f} s  {ours:4.2f} s  {ours / theirs:5.2f}  {memory:3.0f} MB", flush=True)
    return int(ours > 2.5 * theirs or memory >= 150 or memory > 1.2 * memories[0])


if __name__ == "__main__":
    sys.exit(main())
