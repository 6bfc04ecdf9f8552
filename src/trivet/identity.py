"""What follows from a node's entry alone: its MACs, and what its Node object carries."""

import hashlib

from trivet.spec import Addressing, Cluster, ExtraNic, IPAddress, Node, Vm

ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"


def nics_of(vm: Vm) -> tuple[Vm | ExtraNic, ...]:
    """The VM's own `bridge`, `vlan` and `mac` are those of its first."""
    return (vm, *vm.extra_nics)


def mac_of(cluster: Cluster, node: Node, *, nic: int = 0, generation: int = 1) -> str:
    """Stable, so that it can be reserved before the VM exists.

    A replacement for a VM that may come back gets its own, unless DHCP must recognise it.
    """
    assert node.vm
    if given := nics_of(node.vm)[nic].mac:
        return given
    if node.addressing is Addressing.RESERVED:
        generation = 1
    digest = hashlib.sha256(f"trivet/{cluster.name}/{node.name}/{nic}/{generation}".encode()).digest()
    return (b"\x02" + digest[:5]).hex(":")


def with_prefix(cluster: Cluster, address: IPAddress) -> str:
    assert cluster.network
    return f"{address}/{next(subnet for subnet in cluster.network.subnet if address in subnet).prefixlen}"


def gateway_for(cluster: Cluster, address: IPAddress) -> str | None:
    gateways = cluster.network.gateway if cluster.network else ()
    return next((str(each) for each in gateways if each.version == address.version), None)


def labels_of(cluster: Cluster, node: Node) -> dict[str, str]:
    topology = {}
    # A machine that is its own zone has said as much in its hostname label.
    if node.host and cluster.hosts[node.host].zone != node.name:
        topology[ZONE] = cluster.hosts[node.host].zone
    if node.vm and cluster.proxmox and cluster.proxmox.region:
        topology[REGION] = cluster.proxmox.region
    return topology | node.labels


def taints_of(node: Node) -> tuple[dict[str, str], ...]:
    """As Kubernetes writes them."""
    return tuple(
        {"key": taint.key, **({"value": taint.value} if taint.value else {}), "effect": taint.effect}
        for taint in node.taints
    )
