"""The objects that every control plane makes from its own config. One that exists is never changed."""

import logging

from ruamel.yaml.error import YAMLError

from trivet.lab.kubernetes import networking
from trivet.lab.kubernetes.api import Object
from trivet.lab.kubernetes.control_plane import ControlPlane
from trivet.lab.kubernetes.networking import binding, marker
from trivet.lab.kubernetes.tasks import until
from trivet.lab.talos.config import Config, load_documents

logger = logging.getLogger(__name__)

_NEW_NODES = "system:bootstrappers:nodes"
_REQUESTS = "system:certificates.k8s.io:certificatesigningrequests"


async def create(plane: ControlPlane, config: Config) -> None:
    async with plane.administrator() as api:
        await until(api.is_ready)
        await api.create_missing([*_built_in(config), *_inline(config)])


def _built_in(config: Config) -> list[Object]:
    token_id, _, secret = config.get("cluster.token").partition(".")
    token = {"token-id": token_id, "token-secret": secret}
    # Only client certificates are approved: with rotate-server-certificates, serving ones wait for someone else.
    objects = [
        binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", _NEW_NODES),
        binding("system-bootstrap-approve-node-client-csr", f"{_REQUESTS}:nodeclient", _NEW_NODES),
        binding("system-bootstrap-node-renewal", f"{_REQUESTS}:selfnodeclient", "system:nodes"),
        *networking.NODE_RIGHTS,
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": f"bootstrap-token-{token_id}", "namespace": "kube-system"},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {**token, "usage-bootstrap-authentication": "true", "auth-extra-groups": _NEW_NODES},
        },
    ]
    if config.get("cluster.network.cni.name", "flannel") == "flannel":
        objects.append(marker("kube-flannel", "ghcr.io/siderolabs/flannel:v0.27.4", networking.POD_NETWORK))
    if not config.get("cluster.proxy.disabled"):
        image = config.get("cluster.proxy.image") or config.get("cluster.apiServer.image")
        objects.append(marker("kube-proxy", image, networking.SERVICE_PROXY))
    return objects


def _inline(config: Config) -> list[Object]:
    objects: list[Object] = []
    for manifest in config.get("cluster.inlineManifests", []):
        try:
            for document in load_documents(manifest.get("contents", "")):
                objects += document["items"] if document["kind"] == "List" else [document]
        except (YAMLError, KeyError, TypeError):
            logger.error("inline manifest %s is not Kubernetes objects in YAML", manifest["name"])
    return objects
