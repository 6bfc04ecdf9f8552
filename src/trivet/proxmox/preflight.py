"""Finds, before anything is written, what would make Proxmox refuse."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trivet.errors import InputError
from trivet.identity import nics_of
from trivet.proxmox.client import Client, ProxmoxError
from trivet.proxmox.settings import GIB
from trivet.spec import Addressing, Node

_OLDEST = (8, 4)
_CONFIG = ("CDROM", "CPU", "Cloudinit", "Disk", "HWType", "Memory", "Network", "Options")
VM_RIGHTS = ("VM.Allocate", "VM.Audit", "VM.PowerMgmt", *(f"VM.Config.{each}" for each in _CONFIG))
_THICK = frozenset({"lvm", "iscsi", "iscsidirect"})
_WRITTEN_AT_FIRST = 8 * GIB  # of a thin disk, by the system and its first images
_IMAGE_SIZE = GIB


@dataclass(frozen=True)
class Placement:
    """A VM that is to be made."""

    node: Node
    host: str
    image_storage: str
    needs_image: bool


async def held(client: Client, path: str) -> set[str]:
    """The token's rights on a path. On /vms only those count that reach the VMs below it."""
    rights = (await client.get("/access/permissions", path=path)).get(path, {})
    return {name for name, propagates in rights.items() if propagates or path != "/vms"}


async def require_rights(client: Client, needed: dict[str, set[str]], pool: str | None) -> None:
    """Rights on /vms may instead be held on the pool."""
    paths = [*needed, *([f"/pool/{pool}"] if pool else [])]
    rights = dict(zip(paths, await asyncio.gather(*(held(client, path) for path in paths)), strict=True))
    problems = []
    for path, wanted in needed.items():
        where = f"/pool/{pool}" if pool and path == "/vms" else path
        if missing := sorted(wanted - rights[path] - rights[where]):
            # An ACL replaces what is inherited, so the role holds all that the path needs.
            role = "Trivet-" + "-".join(where.strip("/").split("/"))
            problems.append(
                f"the Proxmox token lacks {', '.join(missing)} on {where}. As root on a host:\n"
                f"  pveum role add {role} --privs {','.join(sorted(wanted))} && "
                f"pveum acl modify {where} --roles {role} --users {client.user} --tokens '{client.token_id}'"
            )
    if problems:
        raise InputError("\n".join(problems))


async def require_ready(
    client: Client, placements: Sequence[Placement], pool: str | None, freed_id: int | None
) -> None:
    version = (await client.get("/version"))["version"]
    release = tuple(int(part) for part in version.split(".")[:2])
    if release < _OLDEST:
        raise InputError(f"Proxmox VE {version} cannot import disk images by API; upgrade it to 8.4 or newer")
    by_host: dict[str, list[Placement]] = defaultdict(list)
    for placement in placements:
        by_host[placement.host].append(placement)
    storages, bridges = await asyncio.gather(
        asyncio.gather(*(client.get(f"/nodes/{host}/storage") for host in by_host)),
        asyncio.gather(*(client.get(f"/nodes/{host}/network", type="any_bridge") for host in by_host)),
    )
    local = {bridge["iface"] for each in bridges for bridge in each if bridge.get("type") != "vnet"}
    listed = {bridge["iface"] for each in bridges for bridge in each}
    await require_rights(client, _needed_rights(placements, release[0], listed - local), pool)
    problems = []
    for (host, here), its_storages, its_bridges in zip(by_host.items(), storages, bridges, strict=True):
        problems += _storage_problems(host, here, {each["storage"]: each for each in its_storages})
        problems += _bridge_problems(host, here, {each["iface"] for each in its_bridges})
    problems += await _id_problems(client, placements, freed_id)
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))


def _needed_rights(placements: Sequence[Placement], major: int, vnets: set[str]) -> dict[str, set[str]]:
    needed: dict[str, set[str]] = defaultdict(set, {"/vms": set(VM_RIGHTS)})
    for placement in placements:
        vm = placement.node.vm
        assert vm
        if placement.node.addressing is Addressing.DHCP:
            needed["/vms"].add("VM.GuestAgent.Audit" if major >= 9 else "VM.Monitor")
        for storage in (vm.storage, *(disk.storage for disk in vm.extra_disks)):
            needed[f"/storage/{storage}"] |= {"Datastore.AllocateSpace", "Datastore.Audit"}
        needed[f"/storage/{placement.image_storage}"].add("Datastore.Audit")
        if placement.needs_image:
            needed[f"/storage/{placement.image_storage}"].add("Datastore.AllocateTemplate")
            needed[f"/nodes/{placement.host}"].add("Sys.AccessNetwork")
        for nic in nics_of(vm):
            if nic.bridge not in vnets:  # a vnet is listed only to those who may use it
                needed[f"/sdn/zones/localnetwork/{nic.bridge}" + (f"/{nic.vlan}" if nic.vlan else "")].add("SDN.Use")
        for device in vm.pci:
            needed[f"/mapping/pci/{device.mapping}"].add("Mapping.Use")
    return needed


def _storage_problems(host: str, placements: list[Placement], storages: dict[str, Any]) -> list[str]:
    problems = []
    sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for placement in placements:
        vm = placement.node.vm
        assert vm
        sizes[placement.image_storage, "import"] = [_IMAGE_SIZE] if placement.needs_image else []
        for name, size in [(vm.storage, vm.disk), *((disk.storage, disk.size) for disk in vm.extra_disks)]:
            sizes[name, "images"].append(size)
    for (name, content), disks in sizes.items():
        storage = storages.get(name)
        if storage is None or not storage.get("active", 1):
            others = ", ".join(sorted(each for each in storages if each != name)) or "none that the token sees"
            problems.append(f"{host} has no active storage {name}; it has: {others}")
        elif content not in storage["content"].split(","):
            fix = f"pvesm set {name} --content {storage['content']},{content}"
            problems.append(f"the storage {name} on {host} does not take `{content}`; name another, or run: {fix}")
        else:
            needed = sum(size if storage["type"] in _THICK else min(size, _WRITTEN_AT_FIRST) for size in disks)
            if storage.get("avail", needed) < needed:
                problems.append(
                    f"the storage {name} on {host} is too full: {storage['avail'] / GIB:.1f} GiB free, "
                    f"{needed / GIB:.0f} GiB needed; make room, or name another storage"
                )
    return problems


def _bridge_problems(host: str, placements: list[Placement], bridges: set[str]) -> list[str]:
    wanted = {nic.bridge for each in placements if (vm := each.node.vm) for nic in nics_of(vm)}
    return [f"{host} has no bridge {name}; it has: {', '.join(sorted(bridges))}" for name in sorted(wanted - bridges)]


async def _id_problems(client: Client, placements: Sequence[Placement], freed_id: int | None) -> list[str]:
    problems = []
    for node in (placement.node for placement in placements):
        if node.vm and node.vm.id and node.vm.id != freed_id and not await is_free(client, node.vm.id):
            problems.append(f"{node.name}: the VM id {node.vm.id} is taken by another guest; choose another `vm.id`")
    return problems


async def is_free(client: Client, vm_id: int) -> bool:
    """Also knows of guests that the token may not see."""
    try:
        await client.get("/cluster/nextid", vmid=vm_id)
    except ProxmoxError as error:
        if error.status == 400:
            return False
        raise
    return True
