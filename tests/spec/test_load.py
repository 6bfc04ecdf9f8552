import re
from ipaddress import ip_address

import pytest
from pydantic import ValidationError

from trivet.errors import InputError
from trivet.spec import Role, SecretRef, Taint, Target, Version

PI = "two-servers-and-a-pi"
GI = 2**30


def test_groups_are_dealt_over_hosts_with_consecutive_addresses(files):
    cluster = files.cluster("full", "nodes.worker.host: [pve-2, pve-3]", "nodes.worker.vm.id: 200")
    assert [(node.name, node.host, node.vm.id, *map(str, node.addresses)) for node in cluster.nodes[2:]] == [
        ("cp-3", "pve-3", None, "192.0.2.13", "2001:db8:1::13"),
        ("worker-1", "pve-2", 200, "192.0.2.21", "2001:db8:1::21"),
        ("worker-2", "pve-3", 201, "192.0.2.22", "2001:db8:1::22"),
        ("worker-3", "pve-2", 202, "192.0.2.23", "2001:db8:1::23"),
    ]


def test_defaults(files):
    cluster = files.cluster("minimal")
    node = cluster.node("cp-1")
    assert (node.vm.storage, node.vm.bridge, node.vm.cpu, node.vm.autostart) == (
        "local-lvm",
        "vmbr0",
        "x86-64-v2-AES",
        True,
    )
    assert (node.vm.memory, node.talos.platform, node.talos.contract) == (4 * GI, "nocloud", (1, 12))
    assert [each.workloads for each in cluster.nodes] == [False, False, False, True, True]
    assert (cluster.kubernetes.cni, cluster.kubernetes.kube_proxy, cluster.cilium) == ("default", True, None)
    assert cluster.secrets_path == files.path.with_name("home.secrets.sops.yaml")
    assert cluster.proxmox.ca == files.path.with_name("pve-root-ca.pem")
    assert cluster.proxmox.token == SecretRef(env="PROXMOX_TOKEN")
    assert {name: host.zone for name, host in cluster.hosts.items()} == {f"pve-{n}": f"pve-{n}" for n in (1, 2, 3)}
    with pytest.raises(ValidationError):
        node.name = "other"


def test_witness_and_bare_metal(files):
    cluster = files.cluster(PI)
    pi, rack = cluster.node("pi"), cluster.node("rack")
    assert cluster.voters == cluster.nodes
    assert (pi.role, pi.host, pi.workloads, pi.talos.platform) == (Role.WITNESS, "pi", False, "metal")
    assert pi.taints == (Taint("node-role.kubernetes.io/witness", "", "NoSchedule"),)
    assert pi.labels == {"node-role.kubernetes.io/witness": ""}
    assert pi.talos.sysctls["fs.inotify.max_user_instances"] == "1024"
    assert rack.install_disk.selector == {"serial": "EXAMPLE-0001"}
    assert (cluster.kubernetes.cni, cluster.kubernetes.kube_proxy) == ("none", False)
    assert files.cluster(PI, "nodes.pi.taints: []").node("pi").taints == ()


def test_an_absent_member_keeps_its_slot(files):
    cluster = files.cluster("minimal", "nodes.cp-2: {absent: true}")
    assert cluster.absent == ("cp-2",)
    assert [(node.name, str(node.address), node.host) for node in cluster.voters] == [
        ("cp-1", "192.0.2.11", "pve-1"),
        ("cp-3", "192.0.2.13", "pve-3"),
    ]
    with pytest.raises(InputError, match="no node 'wroker-1'; did you mean worker-1"):
        cluster.node("wroker-1")


def test_overrides_merge_mappings_replace_lists_and_append_patches(files):
    files.path.with_name("role.yaml").write_text("r: 1\n---\nr: 2\n")
    cluster = files.cluster(
        "minimal",
        "talos: {version: v1.12.6, extensions: [a/b, a/c], patches: {c: 1}, workerPatches: role.yaml}",
        "talos.controlPlanePatches: {never: 1}",
        "nodes.worker.labels: {a: x, b: x}",
        "nodes.worker.taints: a:NoSchedule",
        "nodes.worker.interface: {name: ens18}",
        "nodes.worker.talos: {extensions: a/d, patches: {g: 1}}",
        "nodes.worker-2: {vm: {memory: 1Gi}, labels: {b: y}, taints: b=c:NoExecute, interface: {driver: igc}}",
        "nodes.worker-2.talos: {extensions: [a/e, a/b], patches: {n: 1}}",
    )
    node = cluster.node("worker-2")
    assert (node.vm.cores, node.vm.memory, cluster.node("worker-1").vm.memory) == (4, GI, 8 * GI)
    assert (node.labels, node.taints) == ({"a": "x", "b": "y"}, (Taint("b", "c", "NoExecute"),))
    assert (node.interface.name, node.interface.driver) == (None, "igc")
    assert node.talos.extensions == ("a/b", "a/c", "a/e")
    assert [(patch.level, patch.documents) for patch in node.talos.patches] == [
        ("cluster", ({"c": 1},)),
        ("role", ({"r": 1}, {"r": 2})),
        ("node", ({"g": 1},)),
        ("node", ({"n": 1},)),
    ]


def test_patches_know_their_origin(files):
    text = files.example("full")
    line = text.splitlines().index("    - machine:") + 1
    assert files.load(text).nodes[0].talos.patches[0].origin == f"cluster.yaml:{line}"


def test_storage_comes_from_the_node_then_the_host_then_the_cluster(files):
    cluster = files.cluster(
        "minimal",
        "proxmox.storage: shared",
        "hosts.pve-2: {proxmox: {storage: tank, bridge: vmbr2}, labels: {rack: b}}",
        "nodes.cp-3: {vm: {storage: own}}",
        "nodes.cp.vm.extraDisks: {size: 1Ti}",
        "nodes.cp.vm.extraNics: {vlan: 20}",
        "nodes.cp.vm.pci: [gpu, {mapping: nic, pcie: true}]",
        "nodes.cp.vm.options: {numa: true, balloon: 0}",
    )
    assert [(node.vm.storage, node.vm.extra_disks[0].storage) for node in cluster.voters] == [
        (name, name) for name in ("shared", "tank", "own")
    ]
    node = cluster.node("cp-2")
    assert (node.vm.extra_nics[0].bridge, node.labels) == ("vmbr2", {"rack": "b"})
    assert [(device.mapping, device.pcie) for device in node.vm.pci] == [("gpu", False), ("nic", True)]
    assert node.vm.options == {"numa": "1", "balloon": "0"}


@pytest.mark.parametrize(("edit", "host"), [("name: home", None), ("hosts: {pve: }", "pve"), ("nodes.cp.host: a", "a")])
def test_a_vm_without_a_host_is_on_the_only_one(files, edit, host):
    cluster = files.cluster("minimal", "nodes.cp.host: DROP", "nodes.worker.host: DROP", edit)
    assert cluster.node("worker-1").host == host


@pytest.mark.parametrize(("version", "contract"), [("v1.11.5", (1, 11)), ("v1.12.6", (1, 12)), ("v1.13.9", (1, 12))])
def test_the_default_contract_never_moves_past_1_12(files, version, contract):
    cluster = files.cluster("minimal", f"talos.version: {version}")
    assert cluster.talos.contract == cluster.nodes[0].talos.contract == contract


@pytest.mark.parametrize(
    ("example", "edits", "endpoint"),
    [
        ("minimal", ["kubernetes.api.url: https://X.example.com/"], "https://X.example.com/"),
        ("minimal", ["kubernetes.api.name: x.example.com"], "https://x.example.com:6443"),
        ("minimal", ["kubernetes.api.port: 443"], "https://192.0.2.10:443"),
        ("minimal", ["kubernetes.api: DROP"], "https://192.0.2.11:6443"),
        ("full", ["kubernetes.api: {vip: '2001:db8:1::10'}"], "https://[2001:db8:1::10]:6443"),
        ("k0s", ["kubernetes.api: DROP", "nodes.lb.count: 1"], "https://192.0.2.6:6443"),
    ],
)
def test_endpoint(files, example, edits, endpoint):
    assert files.cluster(example, *edits).endpoint == endpoint


def test_k0s_and_ssh_settings_are_inherited(files):
    cluster = files.cluster(
        "k0s",
        "k0s.installFlags: --a",
        "ssh: {port: 2222}",
        "nodes.cp-1: {ssh: {user: me}, k0s: {installFlags: --b, config: {network: {x: 1}}}}",
        "nodes.cp-1.k0s.coreos.ignition: {a: 1}",
    )
    node = cluster.node("cp-1")
    assert (node.k0s.install_flags, node.k0s.config) == (("--a", "--b"), {"network": {"provider": "calico", "x": 1}})
    assert (node.k0s.coreos.version, node.k0s.coreos.ignition) == ("44.20260707.3.1", {"a": 1})
    assert (node.ssh.user, node.ssh.port, node.ssh.address, node.talos) == ("me", 2222, "192.0.2.11", None)
    assert [cluster.node(name).ssh.user for name in ("lb-1", "cp-2")] == ["ubuntu", "core"]


def test_services(files, monkeypatch, tmp_path):
    full = files.cluster("full", "addons.web: {manifests: web.yaml}")
    assert full.records["example.com"].names == {
        "api.internal": (Target.CONTROL_PLANES,),
        "api": (Target.PUBLIC_ADDRESS,),
    }
    assert (full.cilium.bgp.graceful_restart, full.cilium.bgp.peers[0].address) == (15, ip_address("192.0.2.1"))
    assert (full.addons["web"].namespace, full.addons["web"].manifests[0].path) == ("web", tmp_path / "web.yaml")
    nfs, s3 = full.maintenance.backup.to
    assert (nfs.nfs.server, nfs.nfs.path, s3.s3.access_key.secret) == ("192.0.2.5", "/srv/etcd-backup", "s3-access-key")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    existing = files.cluster("existing")
    assert (existing.existing.kubeconfig, existing.nodes) == (tmp_path / "home/.kube/config", ())
    assert existing.dns.storage.class_ == "encrypted"


def test_versions_are_ordered():
    ordered = ["v1.9.9", "v1.14.0-beta.1", "v1.14.0-rc.2", "v1.14.0-rc.10", "v1.14.0", "v1.14.1"]
    assert [str(each) for each in sorted(map(Version.parse, reversed(ordered)))] == ordered


def test_a_thousand_nodes(files):
    cluster = files.cluster("minimal", "network.subnet: 192.0.0.0/16", "nodes.worker.count: 1000")
    assert (len(set(cluster.nodes)), str(cluster.nodes[-1].address)) == (1003, "192.0.5.252")


def test_a_board_takes_no_image_that_the_others_share(files):
    text = files.edited("two-servers-and-a-pi", "talos.image: example.com/installer")
    cluster = files.load(re.sub(r"extensions:.*?iscsi-tools\]?", "extensions: []", text, flags=re.DOTALL))
    assert [node.talos.image for node in cluster.nodes] == ["example.com/installer", "example.com/installer", None]
