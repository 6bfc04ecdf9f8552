"""What a lab machine is made of: the contract between the sandbox, the hypervisor stand-in and the system that boots."""

from typing import Literal, Protocol

from pydantic import BaseModel


class Disk(BaseModel, frozen=True):
    path: str
    size: int
    model: str
    serial: str = ""
    transport: str = "sata"
    rotational: bool = False


class Nic(BaseModel, frozen=True):
    name: str
    mac: str
    driver: str = "virtio_net"


class BootImage(BaseModel, frozen=True):
    """The system that the machine boots. The lab's image files hold just this, as JSON."""

    system: Literal["talos"] = "talos"
    version: str
    platform: str
    schematic: str
    extensions: tuple[str, ...] = ()
    installed: bool
    """True for a disk image; false for an installer that must still write itself to a disk."""


class Hardware(BaseModel, frozen=True):
    id: str
    """Names the machine's folder; never reused for another machine."""
    name: str
    host: str
    uuid: str
    cores: int
    memory: int
    nics: tuple[Nic, ...]
    disks: tuple[Disk, ...]
    image: BootImage
    cidata: dict[str, str] | None = None
    """The files on the attached first-boot disc, by name."""


class Rack(Protocol):
    """Where machines run. Their disks outlive power cycles, until `discard`."""

    async def power_on(self, hardware: Hardware) -> None: ...

    async def power_off(self, machine_id: str, *, graceful: bool) -> None: ...

    async def discard(self, machine_id: str) -> None: ...

    def is_running(self, machine_id: str) -> bool: ...

    async def guest_addresses(self, machine_id: str) -> dict[str, list[str]] | None:
        """Addresses with prefix length by MAC, or None while no guest agent runs in the machine."""
