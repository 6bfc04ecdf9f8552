"""The world that a cluster file takes for granted: its network, its waiting machines, its Proxmox."""

from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address, IPv6Interface, IPv6Network

from pydantic import BaseModel

from trivet.lab.hardware import Hardware, Programs

Address = IPv4Address | IPv6Address
Interface = IPv4Interface | IPv6Interface
Subnet = IPv4Network | IPv6Network


class Lan(BaseModel, frozen=True):
    router: tuple[Interface, ...]
    """The router's own address in each subnet."""
    gateways: tuple[Address, ...]
    nameservers: tuple[Address, ...]
    taken: frozenset[Address]
    """Addresses that the file has a use for, which DHCP leaves alone."""
    reservations: dict[str, tuple[Address, ...]]
    """What DHCP always gives the machine of this node."""


class Listener(BaseModel, frozen=True):
    host: str
    server: str
    """The address or name in the URL."""
    port: int


class ProxmoxCluster(BaseModel, frozen=True):
    hosts: tuple[str, ...]
    listeners: tuple[Listener, ...]
    disk_storages: frozenset[str]
    image_storages: frozenset[str]
    bridges: frozenset[str]
    pools: frozenset[str]
    pci_mappings: frozenset[str]


class Api(BaseModel, frozen=True):
    server: str
    """The endpoint's address or name."""
    port: int
    names: tuple[str, ...]
    """What the router's DNS answers with `addresses`, and with the leases of `nodes`."""
    addresses: tuple[Address, ...]
    nodes: tuple[str, ...]


class Site(BaseModel, frozen=True):
    lan: Lan
    api: Api
    metal: tuple[Hardware, ...]
    proxmox: dict[str, ProxmoxCluster]
    """By the name of the host that stands alone, or "" for the cluster under `proxmox`."""
    machine_names: dict[str, str]
    """The name that each node's machine has."""


class Blueprint(BaseModel, frozen=True):
    site: Site
    programs: Programs


class ProxmoxAccess(BaseModel, frozen=True):
    """Good for every Proxmox host of the lab."""

    token: str
    authorities: str
    fingerprints: list[str]
