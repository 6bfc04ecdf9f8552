"""The objects that every control plane makes from its own config. One that exists is never changed."""

import logging

from ruamel.yaml.error import YAMLError

from trivet.lab.kubernetes import networking
from trivet.lab.kubernetes.api import Object
from trivet.lab.kubernetes.control_plane import ControlPlane
from trivet.lab.kubernetes.networking import marker
from trivet.lab.kubernetes.tasks import until
from trivet.lab.talos import api_access
from trivet.lab.talos.config import Config, load_documents

logger = logging.getLogger(__name__)

_NEW_NODES = "system:bootstrappers:nodes"


async def create(plane: ControlPlane, config: Config) -> None:
    async with plane.administrator() as api:
        await until(api.is_ready)
        await api.create_missing([*_built_in(config), *_inline(config)])


def _built_in(config: Config) -> list[Object]:
    objects = [*networking.NODE_RIGHTS, *networking.joining(config.get("cluster.token"), _NEW_NODES)]
    if config.get("cluster.network.cni.name", "flannel") == "flannel":
        objects.append(marker("kube-flannel", "ghcr.io/siderolabs/flannel:v0.27.4", networking.POD_NETWORK))
    if not config.get("cluster.proxy.disabled"):
        image = config.get("cluster.proxy.image") or config.get("cluster.apiServer.image")
        objects.append(marker("kube-proxy", image, networking.SERVICE_PROXY))
    return [*objects, *(api_access.OBJECTS if api_access.Access.of(config) else ())]


def _inline(config: Config) -> list[Object]:
    objects: list[Object] = []
    for manifest in config.get("cluster.inlineManifests", []):
        try:
            for document in load_documents(manifest.get("contents", "")):
                objects += document["items"] if document["kind"] == "List" else [document]
        except (YAMLError, KeyError, TypeError):
            logger.error("inline manifest %s is not Kubernetes objects in YAML", manifest["name"])
    return objects
