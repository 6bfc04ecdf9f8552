"""Times `apply` and `plan` of large clusters in the lab, each against a baseline taken in the same run.

    python benchmarks/scale.py [apply] [plan]

The three control planes are real. Workers have the Talos stand-in and a Node, but no kubelet. `plan` needs 10 GB of
memory. Exits 1 if a target is missed.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.support.lab import Lab

FILE = """
format: 1
name: large
kubernetes: {{version: v1.34.3, api: {{vip: 192.0.2.10}}}}
talos: {{version: v1.12.6}}
network: {{subnet: 192.0.2.0/24, gateway: 192.0.2.1, nameservers: 192.0.2.1}}
proxmox: {{url: "https://192.0.2.2:8006", token: {{env: PROXMOX_TOKEN}}}}
nodes:
  cp: {{role: control-plane, count: 3, address: 192.0.2.11, host: [pve-1, pve-2, pve-3], vm: &small {{disk: 10Gi}}}}
  worker: {{role: worker, count: {workers}, address: 192.0.2.14, host: [pve-1, pve-2, pve-3], vm: *small}}
"""
REALISTIC = {"task_seconds": 2, "boot_seconds": 30}


@contextmanager
def empty_lab(workers, **conditions):
    with tempfile.TemporaryDirectory() as home, Lab(Path(home), FILE.format(workers=workers)) as lab:
        lab.up(empty=True)
        lab.set_conditions(hollow_workers=True, **conditions)
        yield lab


def timed(lab, *command):
    start = time.perf_counter()
    done = lab.run(*command, timeout=1800)
    return time.perf_counter() - start, done


def apply():
    """With one worker, nothing is left but the chain of steps that must follow each other."""
    seconds = {}
    for workers in (1, 30):
        with empty_lab(workers, **REALISTIC) as lab:
            seconds[workers], done = timed(lab, "trivet", "apply", "--yes", "--timings")
        print(
            done.stderr[done.stderr.index("ACTION") :]
            if "ACTION" in done.stderr
            else done.stdout.partition("ACTION")[2]
        )
    ratio = seconds[30] / seconds[1]
    print(f"apply, 30 workers: {seconds[30]:.0f} s against {seconds[1]:.0f} s: {ratio:.2f} times (at most 1.3)")
    return ratio <= 1.3


def plan():
    ask_each = 'for n in $(seq 11 110); do talosctl -n "192.0.2.$n" get machineconfig -o yaml >/dev/null || exit; done'
    with empty_lab(97) as lab:
        lab.trivet("apply", "--yes", timeout=1800)
        rounds = [
            (timed(lab, "trivet", "plan", "--exit-code")[0], timed(lab, "sh", "-c", ask_each)[0]) for _ in range(3)
        ]
    ours, loop = map(min, zip(*rounds, strict=True))
    print(f"plan, 100 nodes: {ours:.1f} s against {loop:.1f} s: {loop / ours:.1f} times faster (at least 3)")
    return loop / ours >= 3


if __name__ == "__main__":
    known = {"apply": apply, "plan": plan}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(__doc__)
    results = [known[name]() for name in sys.argv[1:] or known]
    print(f"{os.cpu_count()} cores")
    sys.exit(not all(results))
