"""Puts the parts together: opens the connections that a command needs to one cluster, and closes them."""

import contextlib
import json
from collections.abc import AsyncIterator
from datetime import timedelta

from trivet.addons import part as addons
from trivet.balancer.system import HaproxyMachines
from trivet.cluster.feature import Feature, Session
from trivet.cluster.observe import Observer
from trivet.distribution import Distribution
from trivet.dns import part as dns
from trivet.errors import InputError
from trivet.etcd import part as etcd
from trivet.k0s.distribution import K0s
from trivet.kube.client import Kube
from trivet.kube.kubeconfig import Login, read_login
from trivet.proxmox.fleet import Fleet
from trivet.records import part as records
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster
from trivet.talos.distribution import Talos

PARTS = (addons, etcd, dns, records)
"""In the order in which they plan, within each phase."""

_RUN_LIFETIME = timedelta(hours=24)


def features(session: Session) -> list[Feature]:
    return [feature for part in PARTS for feature in part.features(session)]


def distribution_of(cluster: Cluster, secrets: Secrets) -> Distribution:
    if cluster.existing:
        raise InputError(f"{cluster.name} is an `existing` cluster: its machines and its CAs are not trivet's")
    if cluster.talos:
        return Talos(cluster, secrets)
    return K0s(cluster, secrets)


@contextlib.asynccontextmanager
async def connect(cluster: Cluster) -> AsyncIterator[Session]:
    secrets = await Secrets.open(cluster)
    distribution = None if cluster.existing else distribution_of(cluster, secrets)
    if distribution:
        admin = distribution.kubernetes_authority().mint_client("trivet", "system:masters", _RUN_LIFETIME)
        login = Login.of("", admin)
    else:
        assert cluster.existing
        login = await read_login(cluster.existing.kubeconfig, cluster.existing.context)

    def kubeconfig(server: str) -> str:
        return json.dumps(login.document(cluster.name, "trivet", server))

    async with contextlib.AsyncExitStack() as stack:
        kube = Kube([login.server] if login.server else [], login.ssl_context(), login.headers)
        stack.push_async_callback(kube.aclose)
        observer = None
        if distribution:
            fleet = Fleet(cluster, secrets)
            balancers = HaproxyMachines(cluster, secrets, distribution.kubernetes_authority())
            for each in (fleet, distribution, balancers):
                stack.push_async_callback(each.aclose)
            observer = Observer(cluster, distribution, fleet, kube, balancers)
        yield Session(cluster, secrets, kube, kubeconfig, observer)
