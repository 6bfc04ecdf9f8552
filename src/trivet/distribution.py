"""What the life cycle needs from a Kubernetes distribution. The life cycle knows nothing else of one."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from trivet.engine.activity import Activity
from trivet.engine.plan import Disruption
from trivet.secrets.certificates import Authority
from trivet.spec import Node, Version


class State(StrEnum):
    SILENT = "silent"
    WAITING = "waiting"
    """Up, and part of no cluster."""
    FOREIGN = "foreign"
    """Something answers that is not ours."""
    CONFIGURED = "configured"


@dataclass(frozen=True)
class EtcdStatus:
    """What one member says of itself."""

    member: str
    leader: str | None
    applied_index: int = 0
    learner: bool = False
    size: int = 0
    errors: str = ""


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    """Empty until the member has started."""
    address: str
    learner: bool = False


@dataclass(frozen=True)
class Machine:
    state: State
    address: str | None = None
    problem: str = ""
    name: str = ""
    """What the machine calls itself."""
    is_voter: bool = False
    system: str = ""
    """The running operating system and its version, for people."""
    kubernetes: Mapping[str, Version] = field(default_factory=dict)
    """The configured version of each upgrade stage that the machine takes part in."""
    etcd: EtcdStatus | None = None
    has_etcd_data: bool | None = None
    live: object = field(default=None, repr=False)
    """The distribution's own findings, which it gets back in later calls."""


@dataclass(frozen=True)
class Change:
    reason: str
    disruption: Disruption
    details: tuple[str, ...] = ()
    restarts_api: bool = False
    stops_etcd: bool = False
    downtime: bool = False


@dataclass(frozen=True)
class Difference:
    """Between the file and one machine."""

    install: Change | None = None
    upgrade: Change | None = None
    reconfigure: Change | None = None
    kubernetes: Mapping[str, Version] = field(default_factory=dict)
    """The version that each upgrade stage should have."""
    objections: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stage:
    """One part of a Kubernetes upgrade. It is done on every node before the next stage begins."""

    name: str
    disruption: Disruption
    restarts_api: bool = False
    restarts_kubelet: bool = False
    pods: tuple[str, ...] = ()
    """The control plane's static pods that get the new version."""


@dataclass(frozen=True)
class Identity:
    """What the hypervisor knows of a VM, to tell it from anything else at its address."""

    uuid: str
    mac: str


@dataclass(frozen=True)
class DiskImage:
    file_name: str
    url: str
    prepare: Callable[[], Awaitable[None]] = field(compare=False)
    """Makes `url` answer."""
    guest_agent: bool = False
    secure_boot: bool = False


class Distribution(Protocol):
    """Calls that change a machine ask for the change and return. The life cycle waits for it, and verifies it."""

    port: int
    stages: Sequence[Stage]

    def kubernetes_authority(self) -> Authority: ...

    def authorities(self) -> Mapping[str, Authority]: ...

    def disk_image(self, node: Node) -> DiskImage: ...

    async def prepare(self) -> None:
        """Renders and validates everything, so that a bad file fails before anything is written."""

    async def has_own_network(self) -> bool:
        """Whether nodes become Ready without an add-on."""

    async def observe(self, address: str) -> Machine:
        """Never raises for a machine that is silent or foreign."""

    async def compare(self, node: Node, machine: Machine, identity: Identity | None) -> Difference: ...

    async def install(
        self,
        node: Node,
        machine: Machine,
        identity: Identity | None,
        at_most: Version | None,
        activity: Activity,
    ) -> None:
        """Checks that the machine is the one in the step, then configures it, for Kubernetes `at_most` if given."""

    async def bootstrap(self, address: str) -> None: ...

    async def reconfigure(self, node: Node, machine: Machine, change: Change) -> None:
        """Also reboots, if the change says so."""

    async def upgrade(self, node: Node, machine: Machine, *, downtime: bool) -> None:
        """Also reboots."""

    async def upgrade_kubernetes(self, node: Node, machine: Machine, stage: Stage) -> None: ...

    async def addon_images(self) -> Mapping[str, str]:
        """The DaemonSets in kube-system that the distribution creates once, and that follow the Kubernetes version."""

    async def boot_id(self, address: str) -> str: ...

    async def reboot(self, address: str) -> None: ...

    async def reset(self, address: str) -> None:
        """Wipes the cluster's data and secrets, and leaves the machine waiting."""

    async def etcd_status(self, address: str) -> EtcdStatus: ...

    async def etcd_members(self, address: str) -> Sequence[Member]: ...

    async def leave_etcd(self, address: str) -> None: ...

    async def remove_member(self, address: str, member: Member) -> None:
        """Has the healthy voter at `address` remove another."""

    async def hand_over_leadership(self, address: str) -> None: ...
