"""minimal.yaml from nothing, through a killed run at every kind of step. The tests share the lab, in order."""

import base64
import contextlib
import json
import sys
import threading
from pathlib import Path

import pytest

from tests.support import cluster
from tests.support.lab import Lab
from tests.support.proxmox import assert_conforms
from trivet.lab.proxmox import Exchange
from trivet.secrets.sops import leaves

pytestmark = pytest.mark.slow

NODES = ["cp-1", "cp-2", "cp-3", "worker-1", "worker-2"]
APPLY = ("trivet", "apply", "--yes")

THROUGH_THE_API = """
import json, os, httpx2, trivet
methods, send = [], httpx2.AsyncClient.send
httpx2.AsyncClient.send = lambda self, request, **rest: methods.append(request.method) or send(self, request, **rest)
cluster = trivet.load(os.environ["TRIVET_FILE"])
print(json.dumps([len(trivet.plan(cluster).steps), len(trivet.apply(cluster).steps), methods]))
"""


@pytest.fixture(scope="module")
def arguments_seen():
    """The command line of every process on this machine, sampled while the lab lives."""
    seen, done = set(), threading.Event()

    def sample():
        while not done.wait(0.05):
            for file in Path("/proc").glob("[0-9]*/cmdline"):
                with contextlib.suppress(OSError):
                    seen.add(file.read_bytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    yield seen, done
    done.set()
    sampler.join()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, arguments_seen):
    home = tmp_path_factory.mktemp("first")
    (home / "tmp").mkdir()
    with Lab(home, cluster.example("minimal"), {"TMPDIR": str(home / "tmp")}) as lab:
        lab.up(empty=True)
        yield lab


def copy_of(lab, name, *edits):
    """A changed copy of the file that the lab runs, so with the lab's credentials."""
    text = lab.folder.cluster_file.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    path = lab.file.with_name(name)
    path.write_text(text)
    return path


def test_a_wrong_token_or_no_consent_changes_nothing(lab):
    wrong = copy_of(lab, "wrong.yaml", ("secret: env-PROXMOX_TOKEN", "env: WRONG"))
    done = lab.run("env", "WRONG=trivet@pve!cli=not-the-secret", *APPLY, "-f", wrong, status=2)
    assert "rejected the token trivet@pve!cli" in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert "add --yes" in lab.trivet("apply", status=3).stderr
    assert lab.trivet("plan", "--exit-code", status=4).stdout.count("create-vm") == 5
    assert lab.proxmox_writes() == []


def test_an_address_that_something_else_answers_on_is_refused(lab):
    no_router = ('gateway: "192.0.2.1"', 'gateway: "192.0.2.254"'), ('- "192.0.2.1"', '- "192.0.2.254"')
    taken = copy_of(lab, "taken.yaml", *no_router, ('vip: "192.0.2.10"', 'vip: "192.0.2.1"'))
    assert "something else answers on the VIP 192.0.2.1" in lab.run(*APPLY, "-f", taken, status=3).stderr
    assert lab.proxmox_writes() == []


def test_killed_at_every_kind_of_step_it_ends_with_one_cluster(lab):
    kinds = ("download-image", "create-vm", "start-vm", "configure", "bootstrap", "record", "join-etcd", "await-ready")
    for action in kinds:
        cluster.kill_at(lab, action, *APPLY)
    lab.run(*APPLY)

    assert cluster.ready_nodes(lab) == NODES
    assert sorted(machine["node"] for machine in lab.machines()) == NODES
    assert sum(write["path"].endswith("/qemu") and write["status"] == 200 for write in lab.proxmox_writes()) == 5
    views = [cluster.etcd_members(lab, f"192.0.2.1{number}") for number in (1, 2, 3)]
    assert sorted(views[0].values()) == ["cp-1", "cp-2", "cp-3"]
    assert views[0] == views[1] == views[2]
    assert cluster.calls(lab, "Bootstrap") == ["cp-1"]


def test_a_second_apply_writes_nothing(lab):
    before = cluster.writes(lab)
    lab.trivet("plan", "--exit-code")
    planned, applied, methods = json.loads(lab.run(sys.executable, "-c", THROUGH_THE_API).stdout)
    assert (planned, applied, set(methods)) == (0, 0, {"GET"})
    assert cluster.writes(lab) == before


def test_a_pod_runs(lab):
    lab.kubectl("run", "hello", "--image=busybox", "--restart=Never", "--", "echo", "from a pod")
    lab.kubectl("wait", "pod/hello", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
    assert lab.kubectl("logs", "hello").stdout == "from a pod\n"


def test_no_secret_is_in_a_file_in_output_or_in_arguments(lab, arguments_seen):
    stored = lab.secrets()
    certificates = stored["talos"].pop("certs")
    del stored["talos"]["cluster"]["id"]
    keys = [pair["key"] for pair in certificates.values()]
    secrets = [*leaves(stored["talos"]), stored["seed"], lab.proxmox_token().partition("=")[2], *keys]
    secrets += [base64.b64decode(key).decode().splitlines()[1] for key in keys]
    seen, done = arguments_seen
    done.set()
    places = {"output": "".join(lab.outputs).encode(), "arguments": b"".join(list(seen))}
    assert b"talosctl" in places["arguments"]
    for path in lab.file.parent.rglob("*"):
        if lab.folder.machines not in path.parents and path.is_file() and path.stat().st_size < 10**7:
            places[str(path)] = path.read_bytes()
    assert [place for place, content in places.items() if any(each.encode() in content for each in secrets)] == []


def test_new_secrets_cannot_touch_the_cluster(lab):
    other = copy_of(lab, "new-secrets.yaml", (str(lab.folder.secrets), str(lab.file.with_name("new.sops.yaml"))))
    assert "put its secrets file back" in lab.run(*APPLY, "-f", other, status=2).stderr
    lab.trivet("init", "-f", other)
    lab.trivet("secret", "set", "env-PROXMOX_TOKEN", "-f", other, stdin=lab.proxmox_token())
    before = cluster.writes(lab)
    assert "the wrong secrets" in lab.run(*APPLY, "-f", other, status=3).stderr
    lab.trivet("destroy", "--yes", "--allow-destroy", "home", "-f", other)
    assert cluster.writes(lab) == before


def test_with_a_host_off_plan_answers_and_apply_does_not_bootstrap(lab):
    lab.kill("pve-1")
    cluster.eventually("a write through the VIP", lambda: cluster.write_succeeds(lab, "without-pve-1"))
    lab.heal("pve-1")
    lab.run(*APPLY)
    lab.kill("pve-2")
    cluster.eventually("a write through the VIP", lambda: cluster.write_succeeds(lab, "without-pve-2"))
    plan = cluster.plan_of(lab, "--exit-code", status=1)
    assert plan["unknown"] == ["cp-2", "worker-2"]
    assert "cp-2 is unknown: its host pve-2 does not answer" in lab.run(*APPLY, status=1).stderr
    lab.heal("pve-2")
    lab.run(*APPLY)
    lab.kill("cp-3")
    cluster.eventually("a write through the VIP", lambda: cluster.write_succeeds(lab, "without-cp-3"))
    lab.run(*APPLY)
    assert cluster.ready_nodes(lab) == NODES
    assert cluster.calls(lab, "Bootstrap") == ["cp-1"]


def test_with_the_first_control_plane_dead_or_wiped_it_does_not_bootstrap(lab):
    before = cluster.etcd_members(lab, "192.0.2.12")
    lab.cut("cp-1")
    assert "cp-1 is unknown" in lab.run(*APPLY, "--timeout", "10s", status=1).stderr
    lab.heal("cp-1")
    wipe = ("--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe", "STATE,EPHEMERAL")
    cluster.talosctl(lab, "192.0.2.11", "reset", *wipe)
    cluster.eventually("maintenance mode", lambda: ("configure", "cp-1") in cluster.steps_of(cluster.plan_of(lab)))
    lab.run(*APPLY)
    after = cluster.etcd_members(lab, "192.0.2.11")
    assert sorted(after.values()) == ["cp-1", "cp-2", "cp-3"]
    assert [name for member, name in before.items() if member not in after] == ["cp-1"]
    assert cluster.calls(lab, "Bootstrap") == ["cp-1"]
    lab.kubectl("get", "configmap", "without-pve-1")


SECOND = """
format: 1
name: second
kubernetes: {{version: v1.34.3, api: {{vip: 192.0.2.50}}}}
talos: {{version: v1.12.6, contract: v1.11}}
network: {{subnet: 192.0.2.0/24}}
proxmox: {{url: "https://192.0.2.2:8006", token: {{secret: token}}, ca: "{ca}"}}
nodes:
  cp-1: {{role: control-plane, addressing: dhcp, host: pve-3, vm: {{}}}}
"""


def test_two_clusters_share_proxmox_and_destroying_one_leaves_the_other(lab):
    second = lab.file.with_name("second.yaml")
    second.write_text(SECOND.format(ca=lab.folder.proxmox_ca))
    lab.trivet("init", "-f", second)
    lab.trivet("secret", "set", "token", "-f", second, stdin=lab.proxmox_token())
    assert "[deferred]" in lab.run(*APPLY, "-f", second).stdout
    assert len(lab.machines()) == 6

    assert "--allow-destroy home" in lab.trivet("destroy", "--yes", status=3).stderr
    assert len(lab.machines()) == 6
    lab.trivet("destroy", "--yes", "--allow-destroy", "home")
    assert [machine["running"] for machine in lab.machines()] == [True]
    lab.trivet("plan", "--exit-code", "-f", second)


def test_every_exchange_with_proxmox_fits_its_schema(lab):
    lines = [line for log in lab.folder.proxmox.glob("*.jsonl") for line in log.read_text().splitlines()]
    assert len(lines) > 100
    assert_conforms([Exchange(**json.loads(line)) for line in lines], 9)
