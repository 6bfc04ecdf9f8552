import os
import subprocess
import sys

import pytest

from tests.support.lab import Lab

FILE = """
format: 1
name: small
kubernetes: {version: v1.34.3, api: {name: api.example.com}}
talos: {version: v1.12.6}
proxmox: {url: "https://192.0.2.2:8006", token: {env: PROXMOX_TOKEN}}
nodes:
  one: {role: control-plane, workloads: true, addressing: reserved, address: 192.0.2.11, vm: {}}
"""
SESSION = """
trap '"$0" -m trivet lab down' EXIT
line=$("$0" -m trivet lab up)
eval "$line"
kubectl() { "${KUBECONFIG%/*}/bin/kubectl" --cache-dir "$XDG_STATE_HOME/../kubectl" "$@"; }
kubectl config view --minify --output 'jsonpath={.clusters[0].cluster.server}{"\\n"}'
kubectl create job hello --image=busybox -- echo a pod ran >&2
kubectl wait job hello --for=condition=complete --timeout=300s >&2
kubectl logs job/hello
"$0" -m trivet lab run -- cat /proc/self/uid_map
"""


@pytest.mark.slow
def test_a_pod_runs_without_root_and_is_seen_through_loopback(tmp_path):
    lab = Lab(tmp_path, FILE)
    # Root becomes a user with no privileges and one id, who still owns this checkout and this Python.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    with lab:
        done = subprocess.run(
            [*as_user, "sh", "-ec", SESSION, sys.executable], env=lab.env, capture_output=True, text=True, timeout=850
        )
        assert done.returncode == 0, done.stderr
        server, log, ids = done.stdout.splitlines()
        assert server.startswith("https://127.0.0.1:")
        assert log == "a pod ran"
        assert ids.split()[2] == "1"
        assert list(lab.state.iterdir()) == []
