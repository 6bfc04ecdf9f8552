"""Times `trivet render` and `trivet check`, each against a baseline taken in the same run.

    python benchmarks/offline.py

Exits 1 if a target is missed.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support import report
from trivet.util.examples_folder import path_of
from trivet.util.programs.locate import locate, talosctl_for

TRIVET = (sys.executable, "-m", "trivet")
SHARED = "{machine: {kubelet: {extraArgs: {max-pods: '200'}}}}"
OF_WORKERS = "{machine: {kernel: {modules: [{name: iscsi_tcp}]}}}"
FILE = """
format: 1
name: large
kubernetes: {{version: v1.34.3, api: {{vip: 10.0.0.10}}}}
talos: {{version: v1.12.6, patches: [{shared}], workerPatches: [{of_workers}]}}
network: {{subnet: 10.0.0.0/16, gateway: 10.0.0.1, nameservers: 10.0.0.1}}
nodes:
  cp: {{role: control-plane, count: 3, address: 10.0.0.11, installDisk: /dev/sda}}
  worker: {{role: worker, count: {workers}, address: 10.0.1.1, installDisk: /dev/sda}}
"""


def measure(*command):
    """Seconds, and the peak memory in MB of the largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def best(*command, rounds=3):
    return min(measure(*command) for _ in range(rounds))


def talosctl_loop(folder, nodes):
    talosctl, secrets, config = (
        asyncio.run(locate(talosctl_for((1, 12), (1, 12)))),
        folder / "s.yaml",
        folder / "c.yaml",
    )
    measure(talosctl, "gen", "secrets", "-o", secrets)
    seconds = 0
    for number in range(nodes):
        own = f"{{apiVersion: v1alpha1, kind: HostnameConfig, auto: 'off', hostname: node-{number}}}"
        patches = ("--config-patch", own, "--config-patch", SHARED, "--config-patch-worker", OF_WORKERS)
        output = ("-t", "controlplane" if number < 3 else "worker", "-o", config, "--force")
        plain = ("--with-docs=false", "--with-examples=false", "--with-secrets", secrets)
        seconds += measure(talosctl, "gen", "config", "large", "https://10.0.0.10:6443", *plain, *patches, *output)[0]
        seconds += measure(talosctl, "validate", "--mode", "metal", "--config", config)[0]
    return seconds


def main():
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder, taken = Path(name), {}
        for nodes in (100, 1000):
            file = folder / f"{nodes}.yaml"
            file.write_text(FILE.format(shared=SHARED, of_workers=OF_WORKERS, workers=nodes - 3))
            taken["check", nodes] = best(*TRIVET, "check", "-f", file)
            taken["render", nodes] = best(*TRIVET, "render", "-f", file, "--out", folder / "out")
        ours, loop = taken["render", 100][0], talosctl_loop(folder, 100)
        figure = f"{ours:.2f} s against {loop:.1f} s: {loop / ours:.1f} times faster (at least 12)"
        results.append(report("render, 100 nodes, against a talosctl loop", figure, loop / ours >= 12))
    for command in ("check", "render"):
        (small_time, small_memory), (seconds, memory) = taken[command, 100], taken[command, 1000]
        growth = seconds / small_time, memory / small_memory
        figure = f"{growth[0]:.1f} times the time, {growth[1]:.1f} times the memory (at most 12); {memory:.0f} MB"
        results.append(report(f"{command}, 1,000 nodes against 100", figure, max(growth) <= 12 and memory < 400))
    imports = best(sys.executable, "-c", "import pydantic, typer", rounds=7)[0]
    check = best(*TRIVET, "check", "-f", path_of("full"), rounds=7)[0]
    figure = f"{check:.2f} s against {imports:.2f} s: {check / imports:.1f} times (at most 4.5)"
    results.append(report("check of full.yaml, against importing two libraries", figure, check / imports <= 4.5))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
