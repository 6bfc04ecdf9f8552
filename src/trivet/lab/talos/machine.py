"""A running machine: its stage, its config, and the services that follow from the two."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from trivet.lab.conditions import Conditions
from trivet.lab.hardware import Boot, BootImage
from trivet.lab.kubernetes import control_plane, host
from trivet.lab.kubernetes.api import Api, ApiError
from trivet.lab.kubernetes.balancer import run_balancer
from trivet.lab.kubernetes.cluster_dns import run_cluster_dns
from trivet.lab.kubernetes.control_plane import ApiServer, ControlPlane
from trivet.lab.kubernetes.controllers import run_controllers
from trivet.lab.kubernetes.hollow import run_hollow_node
from trivet.lab.kubernetes.kubelet import Login, run_kubelet
from trivet.lab.kubernetes.mirror import is_ready
from trivet.lab.kubernetes.networking import ClusterView, run_networking
from trivet.lab.kubernetes.runtime import run_containerd
from trivet.lab.kubernetes.tasks import Tasks, until
from trivet.lab.talos import addons, addressing, api_access, components, manifests, node_object, trust, vip
from trivet.lab.talos.config import Config
from trivet.lab.talos.etcd_service import EtcdService
from trivet.lab.talos.network import Network
from trivet.lab.talos.storage import Storage

logger = logging.getLogger(__name__)


class Machine:
    def __init__(self, boot: Boot, storage: Storage, image: BootImage) -> None:
        self.boot, self.storage, self.image = boot, storage, image
        self.stage = "booting"
        self.config: Config | None = None
        """The active one, which a staged or tried config makes differ from the stored one."""
        self.config_version = 0
        self.configured: Config | None = None
        """The last one that the network and the services were set up for."""
        self.sequence: asyncio.Task[None] | None = None
        self.finished_tasks: list[tuple[str, str]] = []
        """(task, actor) of the sequence that is under way."""
        self.has_api_certificate = False
        self.api_server_ready = False
        self.exit_status: asyncio.Future[int] = asyncio.Future()
        self.view = ClusterView()
        self.changed = self.view.changed
        self.network = Network(boot.hardware.nics, image)
        self.etcd = EtcdService(boot.programs, self.changed, self.find_control_planes)
        self.tasks, self.kubernetes, self.vips = Tasks(), Tasks(), Tasks()
        self._login: Login | None = None

    def enter(self, stage: str) -> None:
        logger.info("stage: %s", stage)
        self.stage = stage
        self.changed.fire()

    def activate(self, config: Config) -> None:
        self.config = config
        self.config_version += 1
        self.changed.fire()

    @property
    def is_control_plane(self) -> bool:
        return self.config is not None and self.config.is_control_plane

    @property
    def services_are_up(self) -> bool:
        return self.has_api_certificate and (self.etcd.healthy or not self.is_control_plane)

    def unmet_conditions(self) -> dict[str, str]:
        """Nothing is checked outside these two stages, so a machine that is being wiped counts as ready."""
        if self.stage not in ("booting", "running"):
            return {}
        unmet, name = {}, self.network.plan.hostname.lower()
        if self.is_control_plane and not self.etcd.healthy:
            unmet["services"] = "etcd not healthy" if self.etcd.state == "Running" else "etcd not running"
        if self.is_control_plane and self.etcd.healthy and not self.api_server_ready:
            unmet["staticPods"] = f"kube-system/kube-apiserver-{name} not ready"
        if name not in self.view.nodes:
            unmet["nodeReady"] = f'node "{name}" status is not available yet'
        elif not is_ready(self.view.nodes[name]):
            unmet["nodeReady"] = f'node "{name}" is not ready'
        return unmet

    async def find_control_planes(self) -> list[str]:
        """The discovery service is out of reach, so only the cluster endpoint and the Kubernetes API can tell."""
        assert self.config
        return list(dict.fromkeys([*await host.resolve(self.config.endpoint[0]), *self.view.api_servers]))

    async def node_api(self) -> Api:
        """A worker has only its kubelet's rights, which do not stretch to taints or to some labels."""
        assert self.config and self._login
        if self.is_control_plane:
            return components.control_plane(self.config).administrator()
        return await self._login.api()

    async def follow_config(self) -> None:
        while True:
            await self.changed.until(lambda: self.config is not self.configured)
            config = self.config
            assert config
            await self.network.apply(addressing.work_out(self.boot, self.image.platform, config))
            for name, value in config.strings("machine.sysctls").items():
                # Only `net.*` belongs to the machine. The rest is the host's, and read-only here.
                if name.startswith("net."):
                    with suppress(OSError):
                        Path("/proc/sys", name.replace(".", "/")).write_text(value)
            self.configured = config
            self.changed.fire()
            if config.is_control_plane:
                await self._run_control_plane(config)
            await self._run_node(config)

    async def _run_control_plane(self, config: Config) -> None:
        network, versions, keep = self.network.plan, self.boot.programs.kubernetes, self.kubernetes.keep
        if not self.etcd.state:
            await self.etcd.start(config, network)
        hosts = (*network.certified, *config.get("machine.certSANs", []))
        await keep("trustd", trust.run_trustd, config.authority("machine.ca"), config.get("machine.token"), hosts)
        await self.vips.keep("vips", self._campaign, network.vips)
        plane = components.control_plane(config)
        await keep("kube-apiserver", self._run_api_server, plane, components.api_server(config, versions, network))
        for name, run in (
            ("kube-controller-manager", control_plane.run_controller_manager),
            ("kube-scheduler", control_plane.run_scheduler),
        ):
            await keep(name, run, plane, components.component(config, versions, name))
        await keep("manifests", manifests.create, plane, config)
        access = filter(None, [api_access.Access.of(config)])
        await keep("controllers", run_controllers, plane, self.boot.shared, addons.cloud_controller, *access)

    async def _run_node(self, config: Config) -> None:
        versions, keep = self.boot.programs.kubernetes, self.kubernetes.keep
        kubelet = components.kubelet(config, versions, self.network.plan)
        self._login = login = kubelet.login
        login.forget_others()
        if port := components.kube_prism_port(config):
            await keep("KubePrism", run_balancer, port, self._api_servers)
        if not config.is_control_plane and Conditions.read(self.boot.shared).hollow_workers:
            await keep("kubelet", run_hollow_node, kubelet)
            return
        await keep("containerd", run_containerd, self.boot)
        if kubelet.addresses:
            await keep("kubelet", run_kubelet, kubelet)
        await keep("cluster view", self.view.follow, login)
        await keep(
            "networking", run_networking, self.view, login.node, config.pod_subnets, versions, addons.cilium_objections
        )
        if config.get("cluster.coreDNS.disabled"):
            await self.kubernetes.stop("cluster DNS")
        else:
            await keep("cluster DNS", run_cluster_dns, self.view, config.resolvers, config.dns_domain)
        await keep("node object", self._tend_node, login)

    def _api_servers(self) -> list[tuple[str, int]]:
        assert self.config
        port = components.api_port(self.config)
        local = [("127.0.0.1", port)] if self.api_server_ready and self.etcd.healthy else []
        return [*local, self.config.endpoint, *((address, port) for address in self.view.api_servers)]

    async def _campaign(self, vips: list[tuple[str, str]]) -> None:
        async with asyncio.TaskGroup() as group:
            for link, address in vips:
                group.create_task(vip.campaign(self.etcd, self.network, link, address))

    async def _run_api_server(self, plane: ControlPlane, server: ApiServer) -> None:
        await self.changed.until(lambda: self.etcd.healthy)
        try:
            async with plane.administrator() as api, asyncio.TaskGroup() as group:
                group.create_task(control_plane.run_api_server(plane, server))
                await until(api.is_ready)
                self.api_server_ready = True
                self.changed.fire()
        finally:
            self.api_server_ready = False
            self.changed.fire()

    async def _tend_node(self, login: Login) -> None:
        async with await self.node_api() as api:
            while True:
                changed = self.changed.next
                if self.config and self.stage != "rebooting" and (node := self.view.nodes.get(login.node)):
                    leaving = self.stage in ("shutting down", "upgrading", "resetting")
                    wanted = node_object.wanted(node, self.config, self.image, cordoned=leaving)
                    try:
                        if wanted != node:
                            await api.call("PUT", f"/api/v1/nodes/{login.node}", wanted)
                    except ApiError as error:
                        if error.status != 409:
                            raise
                await changed.wait()
