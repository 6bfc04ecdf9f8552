"""What this package adds to a plan, and to `trivet render`."""

from trivet.cluster.feature import Feature, Session
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster


def unbuilt(cluster: Cluster) -> list[str]:
    present = {
        "cilium": cluster.cilium,
        "addons": cluster.addons,
        "kubernetes.oidc": cluster.kubernetes and cluster.kubernetes.oidc,
        "talos.kubeletServingCerts": cluster.talos and cluster.talos.kubelet_serving_certs,
        "proxmox.cloudController": cluster.proxmox and cluster.proxmox.cloud_controller,
        "proxmox.csi": cluster.proxmox and cluster.proxmox.csi,
    }
    return [key for key, value in present.items() if value]


def features(session: Session) -> list[Feature]:
    return []


async def rendered(cluster: Cluster, secrets: Secrets) -> dict[str, str]:
    return {}
