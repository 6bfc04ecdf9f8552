"""Times `apply`, a config roll and `plan` of large clusters in the lab, each against a baseline taken in the same run.

    python benchmarks/scale.py [apply] [roll] [plan]

The three control planes are real. Workers have the Talos stand-in and a Node, but no kubelet. `plan` needs 8 GB of
memory. Exits 1 if a target is missed.
"""

import io
import re
import sys
import time
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support import new_lab, report, report_machine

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
AT_ONCE = 10


@contextmanager
def empty_lab(workers, **conditions):
    with new_lab(FILE.format(workers=workers)) as lab:
        lab.up(empty=True)
        lab.set_conditions(hollow_workers=True, **conditions)
        yield lab


def timed(lab, *command):
    start = time.perf_counter()
    with redirect_stderr(io.StringIO()):
        done = lab.run(*command, timeout=1800)
    return time.perf_counter() - start, done


def timed_build(workers):
    with empty_lab(workers, **REALISTIC) as lab:
        return timed_apply(lab)


def timed_apply(lab, *options):
    """The seconds in all, and those of each step."""
    seconds, done = timed(lab, "trivet", "apply", "--yes", "--timings", *options)
    printed = done.stderr
    print(*re.findall(r"^ACTION.*?in all[^\n]*", printed, re.MULTILINE | re.DOTALL), sep="\n")
    return seconds, {step: float(took) for step, took in re.findall(r"\] done +(.+) \(([\d.]+) s\)", printed)}


def apply():
    """The run with one worker gives each step's time, and is itself the chain through the control planes.

    The other chain goes through one host, which makes its 11 VMs in turn, and then through the last of them.
    """
    through_voters, steps = timed_build(1)
    before = max(took for step, took in steps.items() if step.startswith("download-image"))
    after = sum(steps[f"{action} worker-1"] for action in ("start-vm", "configure", "await-ready", "label"))
    through_a_host = before + 11 * steps["create-vm cp-1"] + after
    chain, (seconds, _) = max(through_voters, through_a_host), timed_build(30)
    print(f"chains: {through_voters:.0f} s through the control planes, {through_a_host:.0f} s through a host")
    return against_chain("apply, 30 workers", seconds, chain)


def roll():
    """One worker goes first, and 29 follow in three turns. A run with `--only` gives the parts of that chain."""
    with empty_lab(30) as lab:
        timed(lab, "trivet", "apply", "--yes")
        patch = "{machine: {kubelet: {extraArgs: {max-pods: '200'}}}}"
        lab.edit("v1.12.6}", f"v1.12.6, workerPatches: [{patch}]}}\nrollout: {{workers: {AT_ONCE}}}")
        alone, steps = timed_apply(lab, "--only", "worker-1")
        lab.edit("'200'", "'210'")
        seconds, rolled = timed_apply(lab)
    assert sum(step.startswith("reconfigure worker-") for step in rolled) == 30, rolled
    return against_chain("a config roll, 30 workers", seconds, alone + 3 * steps["reconfigure worker-1"])


def against_chain(what, seconds, chain):
    figure = f"{seconds:.0f} s against {chain:.0f} s: {seconds / chain:.2f} times (at most 1.3)"
    return report(what, figure, seconds / chain <= 1.3)


def plan():
    ask_each = 'for n in $(seq 11 110); do talosctl -n "192.0.2.$n" get machineconfig -o yaml >/dev/null || exit; done'
    batches = [",".join(f"192.0.2.{n}" for n in range(first, first + 50)) for first in (11, 61)]
    kinds = ("machineconfig", "version", "extensions", "machinestatus")
    queries = " ".join(f"'get {kind} -o json -n {nodes}'" for kind in kinds for nodes in batches)
    ask_all = f"printf '%s\\n' {queries} | xargs -P8 -L1 talosctl -e 192.0.2.11 >/dev/null"
    commands = ("trivet", "plan", "--exit-code"), ("sh", "-c", ask_each), ("sh", "-c", ask_all)
    with empty_lab(97) as lab:
        for workers in range(17, 98, 20):  # so that a small computer need not boot a hundred machines at once
            lab.file.write_text(FILE.format(workers=workers))
            print(f"{workers} workers after {timed(lab, 'trivet', 'apply', '--yes')[0]:.0f} s more", flush=True)
        rounds = [[timed(lab, *command)[0] for command in commands] for _ in range(5)]
    ours, loop, bare = map(min, zip(*rounds, strict=True))
    print(f"the plan's queries to the nodes, with talosctl alone: {bare:.1f} s")
    figure = f"{ours:.1f} s against {loop:.1f} s: {loop / ours:.2f} times faster (at least 5)"
    return report("plan, 100 nodes", figure, loop / ours >= 5)


if __name__ == "__main__":
    known = {"apply": apply, "roll": roll, "plan": plan}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(__doc__)
    report_machine()
    results = [known[name]() for name in sys.argv[1:] or known]
    sys.exit(not all(results))
