"""What this package adds to a plan, and to `trivet render`."""

from trivet.cluster.feature import Feature, Session
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster


def unbuilt(cluster: Cluster) -> list[str]:
    present = {"maintenance": cluster.maintenance, "monitoring": cluster.monitoring}
    return [key for key, value in present.items() if value]


def features(session: Session) -> list[Feature]:
    return []


async def rendered(cluster: Cluster, secrets: Secrets) -> dict[str, str]:
    return {}
