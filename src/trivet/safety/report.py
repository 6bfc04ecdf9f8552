"""What `trivet check` says of a valid file."""

from dataclasses import dataclass
from typing import Any, Literal

from trivet.spec import Cluster


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    targets: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"code": self.code, "severity": self.severity, "message": self.message, "targets": list(self.targets)}


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"findings": [each.to_json() for each in self.findings], "failures": []}


def check(cluster: Cluster) -> Report:
    return Report()
