"""Work out the settings that failure analysis needs, as they are after a node's Talos patches.

Running talosctl would take longer than all the rest of `check`. Patches are not validated yet and may have any shape.
"""

from dataclasses import dataclass, field
from ipaddress import ip_interface
from typing import Any

from trivet.spec import Addressing, Cluster, Node, Role, talos_layout
from trivet.spec.talos_moves import CONTROL_PLANE

_VIP_KINDS = ("Layer2VIPConfig", "HCloudVIPConfig")


@dataclass
class EffectiveSettings:
    """A node's effective settings. Addresses are normalised."""

    endpoint: str
    workloads: bool
    disk: str = ""
    disk_selector: dict[str, Any] = field(default_factory=dict)
    vips: list[str] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    """The static addresses that patches add."""
    nameservers: list[str] = field(default_factory=list)
    time_servers: list[str] = field(default_factory=list)


def normalise_host(host: object) -> str:
    """Normalise an address or a DNS name, and drop any prefix length."""
    try:
        return str(ip_interface(str(host)).ip)
    except ValueError:
        return str(host).lower().removesuffix(".")


def effective_settings(cluster: Cluster, node: Node) -> EffectiveSettings:
    settings = _unpatched(cluster, node)
    for patch in node.talos.patches if node.talos else ():
        for document in patch.documents:
            if "kind" in document:
                _merge_document(settings, document)
                _merge_moved(settings, document, node)
            else:
                _merge_main(settings, document, node)
    return settings


def patch_documents(node: Node) -> list[dict[str, Any]]:
    """Return the documents of all the node's patches, except those that a later patch deletes."""
    kept: list[dict[str, Any]] = []
    for document in (each for patch in (node.talos.patches if node.talos else ()) for each in patch.documents):
        if is_deletion(document):
            kept = [each for each in kept if any(each.get(key) != document.get(key) for key in ("kind", "name"))]
        else:
            kept.append(document)
    return kept


def patched_values(node: Node, path: str) -> list[Any]:
    """Return what the node's patches put at a path of the main document, or in the document that replaces it."""
    return at([talos_layout.in_old_form(each) for each in patch_documents(node)], path)


def _unpatched(cluster: Cluster, node: Node) -> EffectiveSettings:
    settings = EffectiveSettings(cluster.endpoint, node.workloads)
    settings.nameservers = [str(each) for each in node.nameservers]
    if cluster.network:
        settings.time_servers = [str(each) for each in cluster.network.time_servers]
    if node.install_disk:
        settings.disk, settings.disk_selector = node.install_disk.path or "", dict(node.install_disk.selector)
    elif node.talos and node.talos.board:
        settings.disk = "/dev/mmcblk0"
    vip = cluster.kubernetes.api.vip if cluster.kubernetes else None
    if vip and node.talos and node.role is Role.CONTROL_PLANE and node.addressing is not Addressing.MANUAL:
        settings.vips = [str(vip)]
    return settings


def _merge_main(settings: EffectiveSettings, document: dict[str, Any], node: Node) -> None:
    """Talos appends lists, and merges mappings."""
    for link in at(document, "machine.network.interfaces"):
        for each in (link, *at(link, "vlans")):
            settings.vips += map(normalise_host, at(each, "vip.ip"))
            settings.addresses += map(normalise_host, at(each, "addresses"))
    settings.nameservers += map(normalise_host, at(document, "machine.network.nameservers"))
    settings.time_servers += map(normalise_host, at(document, "machine.time.servers"))
    for disk in at(document, "machine.install.disk"):
        settings.disk = "" if is_deletion(disk) else str(disk)
    for selector in at(document, "machine.install.diskSelector"):
        settings.disk_selector = settings.disk_selector | selector if _is_kept(selector) else {}
    for endpoint in at(document, "cluster.controlPlane.endpoint"):
        settings.endpoint = str(endpoint)
    for key in ("allowSchedulingOnControlPlanes", "allowSchedulingOnMasters"):
        if node.role is Role.CONTROL_PLANE and True in at(document, f"cluster.{key}"):
            settings.workloads = True


def _merge_moved(settings: EffectiveSettings, document: dict[str, Any], node: Node) -> None:
    old_form = talos_layout.in_old_form(document)
    if at(old_form, "machine.install.disk") or at(old_form, "machine.install.diskSelector"):
        settings.disk, settings.disk_selector = "", {}  # one expression holds both
    _merge_main(settings, {"machine": old_form.get("machine")}, node)
    settings.endpoint = str(next(iter(at(old_form, "cluster.controlPlane.endpoint")), settings.endpoint))
    if node.role is Role.CONTROL_PLANE and talos_layout.deletes(document, ("machine", "nodeTaints", CONTROL_PLANE)):
        settings.workloads = True


def _merge_document(settings: EffectiveSettings, document: dict[str, Any]) -> None:
    kind, deletes = document["kind"], is_deletion(document)
    if kind in _VIP_KINDS:
        vip = normalise_host(document.get("name"))
        settings.vips = [each for each in settings.vips if each != vip] + ([] if deletes else [vip])
    elif kind == "ResolverConfig":
        added = map(normalise_host, at(document, "nameservers.address"))
        settings.nameservers = [] if deletes else [*settings.nameservers, *added]
    elif kind == "TimeSyncConfig":
        settings.time_servers = (
            [] if deletes else [*settings.time_servers, *map(normalise_host, at(document, "ntp.servers"))]
        )
    else:
        settings.addresses += map(normalise_host, at(document, "addresses.address"))


def is_deletion(value: Any) -> bool:
    return isinstance(value, dict) and value.get("$patch") == "delete"


def _is_kept(value: Any) -> bool:
    return isinstance(value, dict) and not is_deletion(value)


def at(tree: Any, path: str) -> list[Any]:
    """Return every value at a dotted path, descending into each item of any list on the way."""
    return _below(tree, path.split("."))


def _below(tree: Any, keys: list[str]) -> list[Any]:
    if isinstance(tree, list):
        return [each for item in tree for each in _below(item, keys)]
    if not keys:
        return [] if tree is None else [tree]
    return _below(tree.get(keys[0]), keys[1:]) if _is_kept(tree) else []
