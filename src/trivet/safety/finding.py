"""One thing that `trivet check` has to say."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal


class Code(StrEnum):
    """The warnings. Files name them under `check.accept`, so none is ever renamed."""

    QUORUM_ON_ONE_HOST = "quorum-on-one-host"
    SHARED_FAILURE = "shared-failure"
    EVEN_VOTERS = "even-voters"
    ENDPOINT_IS_ONE_NODE = "endpoint-is-one-node"
    ENDPOINT_ON_ONE_HOST = "endpoint-on-one-host"
    PARTIAL_VIP = "partial-vip"
    SINGLE_LOAD_BALANCER = "single-load-balancer"
    DNS_NOT_SPREAD = "dns-not-spread"
    CIRCULAR_NAMESERVER = "circular-nameserver"
    CIRCULAR_CLOCK = "circular-clock"
    CIRCULAR_ENDPOINT = "circular-endpoint"
    ETCD_ON_SD_CARD = "etcd-on-sd-card"
    ETCD_ON_DHCP = "etcd-on-dhcp"
    NO_BACKUPS = "no-backups"
    UNREACHABLE_BACKUPS = "unreachable-backups"


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    targets: tuple[str, ...] = ()
    """The nodes, hosts or keys of the file that it is about."""
    fix: str = ""
    accepted: bool = False
    """A warning that `check.accept` has made a note."""

    def to_json(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message,
            "targets": list(self.targets),
            "fix": self.fix,
            "accepted": self.accepted,
        }


def warning(code: Code, message: str, fix: str, *targets: str) -> Finding:
    return Finding(code.value, "warning", message, targets, fix)
