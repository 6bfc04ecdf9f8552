"""What this package adds to a plan, and to `trivet render`."""

from trivet.cluster.feature import Feature, Session
from trivet.dns import alerts
from trivet.dns.feature import Service
from trivet.dns.objects import objects
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster
from trivet.spec.yamlio import dump


def features(session: Session) -> list[Feature]:
    return [Service(session)]


async def rendered(cluster: Cluster, secrets: Secrets) -> dict[str, str]:
    if not cluster.dns:
        return {}
    files = {"kubernetes/dns.yaml": dump(*objects(cluster, secrets))}
    if cluster.monitoring and cluster.monitoring.pushgateway:
        rules = alerts.rules(cluster.name, cluster.dns)
        files["alerts.yaml"] = dump({"groups": [{"name": "trivet-dns", "rules": rules}]})
    return files
