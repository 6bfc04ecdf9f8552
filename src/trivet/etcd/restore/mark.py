"""The ConfigMap that says which snapshot was last restored, and what is left to do. Format 1."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from trivet.errors import InputError
from trivet.kube.client import Kube

FORMAT = "1"
WHERE = "kube-system", "trivet-restore"
_PATH = "/api/v1/namespaces/{}/configmaps/{}".format(*WHERE)


@dataclass(frozen=True)
class Mark:
    backup: str
    sha256: str
    to_reboot: frozenset[str]
    is_finished: bool

    @staticmethod
    def of(data: Mapping[str, str]) -> "Mark | None":
        if not data:
            return None
        if data.get("format") != FORMAT:
            raise InputError(f"the ConfigMap {'/'.join(WHERE)} needs a newer trivet")
        return Mark(data["backup"], data["sha256"], frozenset(json.loads(data["toReboot"])), data["finished"] == "true")

    @staticmethod
    async def read(kube: Kube) -> "Mark | None":
        return Mark.of((await kube.get(_PATH) or {}).get("data") or {})

    async def write(self, kube: Kube) -> None:
        data = {"format": FORMAT, "backup": self.backup, "sha256": self.sha256}
        data |= {"toReboot": json.dumps(sorted(self.to_reboot)), "finished": json.dumps(self.is_finished)}
        await kube.apply(_PATH, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": WHERE[1]}, "data": data})
