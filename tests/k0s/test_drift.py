"""What a machine says of itself, and what follows from that."""

import json
from collections import defaultdict

import pytest

from tests.k0s.files import example, secrets
from trivet.distribution import State
from trivet.k0s import pki
from trivet.k0s.distribution import K0s
from trivet.spec.yamlio import dump

STATUS = json.dumps({"header": {"member_id": "10"}, "leader": "10"})


@pytest.fixture(scope="module")
def keys():
    found = secrets()
    found.store.data["k0s"] = pki.generate()
    return found


@pytest.fixture
def look(tmp_path, keys):
    """Observes and compares a node that was set up from the example, once the file has `changes`."""

    async def look(name, changes="{}", mark=None, is_blank=False, **said):
        before = example(tmp_path)
        node = before.node(name)
        setup, role = K0s(before, keys).wanted(node), "controller" if node.is_voter else "worker"
        marked = {"format": 1, "cluster": "v1-aa", "node": name, "role": node.role, **setup.for_mark(node)}
        facts = {"mark": json.dumps(marked | (mark or {})), "version": "v1.34.3+k0s.0", role: "unit", "running": role}
        facts |= {"config": dump(setup.config), "etcdData": "yes", "etcd": STATUS} if node.is_voter else {"joined": "y"}
        facts = ({} if is_blank else facts) | {"addresses": f"2: eth0    inet {node.address}/24"} | said

        async def ask(address, questions):
            return defaultdict(str, facts)

        cluster = example(tmp_path, changes)
        k0s = K0s(cluster, keys)
        k0s.shells.ask = ask
        machine = await k0s.observe(str(node.address))
        is_ours = machine.state is not State.FOREIGN
        return machine, is_ours and await k0s.compare(cluster.node(name), machine, None)

    return look


PROFILE = "{k0s: {config: {workerProfiles: [{name: default, values: {maxPods: 9}}]}}}"


@pytest.mark.parametrize(
    ("name", "changes", "said", "expected"),
    [
        ("cp-1", "{}", {}, None),
        ("worker-1", "{}", {}, None),
        ("cp-1", "{k0s: {config: {telemetry: {enabled: false}}}}", {}, "+ config.telemetry.enabled: false"),
        ("worker-1", "{k0s: {config: {telemetry: {enabled: false}}}}", {}, None),
        ("worker-1", PROFILE, {}, "maxPods"),
        ("worker-1", "{k0s: {installFlags: --debug}}", {}, "--debug"),
        ("cp-1", "{k0s: {build: k0s.1}}", {}, "~ k0s: v1.34.3+k0s.0 -> v1.34.3+k0s.1"),
        ("cp-1", "{}", {"version": ""}, "~ k0s: missing"),
        ("cp-1", "{}", {"config": "{broken"}, "+ config.api.address"),
        ("cp-1", "{}", {"mark": {"changing": True}}, "did not finish"),
        ("worker-1", "{}", {"running": "", "stopped": "inactive"}, "its k0s is stopped"),
        ("cp-1", "{}", {"running": "", "stopped": "inactive", "etcdData": ""}, None),
    ],
)
async def test_what_takes_a_restart(look, name, changes, said, expected):
    machine, difference = await look(name, changes, **said)
    assert (machine.state, difference.objections) == (State.CONFIGURED, ())
    change = difference.reconfigure
    assert (change is None) == (expected is None)
    if change:
        assert expected in " ".join([change.reason, *change.details])
        assert change.stops_etcd == (name == "cp-1")


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ("{k0s: {config: null}}", "network.provider"),
        ("{kubernetes: {podSubnet: 10.1.0.0/16}}", "network.podCIDR"),
        ("{kubernetes: {api: {vip: 192.0.2.9}}}", "api.externalAddress"),
    ],
)
async def test_what_cannot_change(look, changes, key):
    _, difference = await look("cp-1", changes)
    (objection,) = difference.objections
    assert key in objection


@pytest.mark.parametrize(
    ("said", "words"),
    [
        ({"mark": {"cluster": "v1-bb"}}, "belongs to another cluster"),
        ({"is_blank": True, "etcdData": "yes"}, "not this cluster's"),
        ({"is_blank": True, "worker": "unit", "kubeletCa": "b3RoZXI="}, "not this cluster's"),
        ({"is_blank": True, "others": "/var/lib/rancher"}, "another Kubernetes (/var/lib/rancher)"),
    ],
)
async def test_what_is_not_ours(look, said, words):
    machine, _ = await look("cp-1", **said)
    assert machine.state is State.FOREIGN
    assert words in machine.problem


async def test_a_host_is_installed_only_if_it_is_as_the_file_says(look):
    assert (await look("cp-1", is_blank=True))[1].install
    for said, words in {"addresses": "does not have the address 192.0.2.11", "tools": "lacks curl"}.items():
        _, difference = await look("cp-1", is_blank=True, **{said: "curl"})
        assert not difference.install
        assert words in difference.objections[0]


async def test_a_worker_that_never_joined_is_installed_again(look):
    machine, difference = await look("worker-1", joined="")
    assert (machine.state, bool(difference.install)) == (State.WAITING, True)
