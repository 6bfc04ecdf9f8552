"""Picks the care that fits a cluster file."""

from trivet.etcd.systems.care import Care
from trivet.etcd.systems.k0s import K0sCare
from trivet.etcd.systems.kubeadm import KubeadmCare
from trivet.etcd.systems.talos import TalosCare
from trivet.secrets.lookup import Secrets
from trivet.spec import Cluster


def care_for(cluster: Cluster, secrets: Secrets) -> Care:
    if cluster.talos:
        return TalosCare(cluster, secrets)
    return K0sCare(cluster, secrets) if cluster.k0s else KubeadmCare(cluster)
