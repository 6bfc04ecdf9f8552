"""Opens the connections that a command needs to one cluster, and closes them."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta

from trivet.cluster.intent import Feature
from trivet.cluster.observe import Observer
from trivet.distribution import Distribution
from trivet.errors import InputError
from trivet.kube.client import Kube
from trivet.proxmox.fleet import Fleet
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster
from trivet.talos.distribution import Talos

_RUN_LIFETIME = timedelta(hours=24)


def unbuilt(cluster: Cluster) -> list[str]:
    """The keys that the file may hold, but that this version cannot act on."""
    proxmox, kubernetes, talos = cluster.proxmox, cluster.kubernetes, cluster.talos
    present = {
        "k0s": cluster.k0s,
        "existing": cluster.existing,
        "ssh": cluster.ssh,
        "loadBalancer": cluster.load_balancer,
        "cilium": cluster.cilium,
        "addons": cluster.addons,
        "dns": cluster.dns,
        "records": cluster.records,
        "maintenance": cluster.maintenance,
        "monitoring": cluster.monitoring,
        "kubernetes.oidc": kubernetes and kubernetes.oidc,
        "talos.kubeletServingCerts": talos and talos.kubelet_serving_certs,
        "proxmox.cloudController": proxmox and proxmox.cloud_controller,
        "proxmox.csi": proxmox and proxmox.csi,
    }
    return [key for key, value in present.items() if value]


def refuse_unbuilt(cluster: Cluster) -> None:
    if keys := unbuilt(cluster):
        raise InputError(
            f"this version of trivet cannot apply {', '.join(keys)} yet; take that out of {cluster.path.name}"
        )


def distribution_of(cluster: Cluster, secrets: Secrets) -> Distribution:
    if not cluster.talos:
        refuse_unbuilt(cluster)
    return Talos(cluster, secrets)


@dataclass(frozen=True)
class Session:
    cluster: Cluster
    secrets: Secrets
    observer: Observer

    def features(self) -> list[Feature]:
        return []


@contextlib.asynccontextmanager
async def connect(cluster: Cluster) -> AsyncIterator[Session]:
    secrets = await Secrets.open(cluster)
    distribution = distribution_of(cluster, secrets)
    admin = distribution.kubernetes_authority().mint_client("trivet", "system:masters", _RUN_LIFETIME)
    fleet = Fleet(cluster, secrets)
    async with contextlib.aclosing(fleet), contextlib.aclosing(Kube([], admin.ssl_context())) as kube:
        yield Session(cluster, secrets, Observer(cluster, distribution, fleet, kube))
