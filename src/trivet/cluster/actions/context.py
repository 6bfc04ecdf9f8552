"""What every action works with: the latest observation, and the means to renew parts of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from trivet.cluster.intent import Planning
from trivet.cluster.observe import INVENTORY_SECTION, Observer
from trivet.cluster.plans.checking import unreadiness
from trivet.cluster.world import Condition, Seen, World
from trivet.distribution import System
from trivet.engine.activity import Activity, NotYetError, StoppedError
from trivet.errors import RefusedError, TrivetError, UnreachableError
from trivet.kube.nodes import read_node
from trivet.proxmox.guest import Guest
from trivet.safety.quorum import Quorum, Verdict

_GUARD_SECONDS = 20  # enough for an election, so that only a lasting fault refuses a step


class Context:
    def __init__(self, observer: Observer, planning: Planning) -> None:
        self.observer = observer
        self.cluster = observer.cluster
        self.distribution = observer.distribution
        self.fleet = observer.fleet
        self.kube = observer.kube
        self.planning = planning
        self.world: World = planning.world
        self.wiped: set[str] = set()

    def remember(self, seen: Seen) -> Seen:
        self.world = replace(self.world, seen={**self.world.seen, seen.name: seen})
        voters = [each.machine.address for each in self.world if each.is_voter and each.machine.address]
        self.kube.use([self.observer.api_url(address) for address in voters])
        return seen

    def remember_guest(self, name: str, guest: Guest | None) -> None:
        self.remember(replace(self.world.seen[name], guest=guest))

    def system_of(self, name: str) -> System:
        return self.observer.system(self.world.seen[name].is_balancer)

    def address_of(self, name: str) -> str:
        address = self.world.seen[name].machine.address
        assert address
        return address

    async def find(self, name: str) -> Seen:
        """The node's VM and machine, now."""
        before = self.world.seen[name]
        guest = before.guest
        if guest and not before.doubt:
            guest = await self.fleet.refresh(guest)
        view = replace(self.world.fleet, guests={name: guest} if guest else {})
        found = await self.observer.find(name, view, self.world.inventory.get(INVENTORY_SECTION, {}).get(name))
        return self.remember(replace(found, vacancy=before.vacancy, kube=before.kube, api_version=before.api_version))

    async def configured(self, name: str) -> Seen:
        """Raises NotYetError unless the node answers as itself."""
        seen = await self.find(name)
        if seen.condition is not Condition.CONFIGURED:
            raise NotYetError(seen.conflict or seen.machine.problem or f"it is {seen.condition}")
        return seen

    async def renew_etcd(self) -> None:
        etcd = await self.observer.etcd_now(self.world)
        self.world = replace(self.world, etcd=etcd)

    async def renew_api(self, name: str) -> Seen:
        version = await self.observer.api_version(self.world.seen[name])
        return self.remember(replace(self.world.seen[name], api_version=version))

    async def guard(self, activity: Activity, judge: Callable[[Quorum], Verdict]) -> None:
        """Judges the step against etcd and the API servers as they are this moment."""

        async def allowed() -> None:
            await asyncio.gather(self.renew_etcd(), *(self.renew_api(e.name) for e in self.world if e.is_voter))
            if self.world.seen[activity.step.target].is_balancer:
                await asyncio.gather(*(self.find(e.name) for e in self.world if e.machine.is_balancer))
            verdict = judge(self.world.quorum)
            if verdict.refusal or (verdict.downtime and not activity.step.downtime):
                raise NotYetError(verdict.refusal or "the API would now be down meanwhile, which the plan did not say")

        try:
            await activity.wait_for("the rest of the cluster to be healthy", allowed, timeout=_GUARD_SECONDS)
        except StoppedError:
            raise
        except TrivetError as error:
            raise RefusedError(str(error)) from error

    async def boot_id(self, name: str) -> str:
        return await self.system_of(name).boot_id(self.address_of(name))

    async def take_down(self, name: str, activity: Activity, act: Callable[[], Awaitable[None]]) -> str:
        """Does what reboots the node, and returns the id of the boot that this ends."""
        old_boot = await activity.wait_for(f"{name} to answer", lambda: self.boot_id(name))
        # A node that goes down at once may never reply; the new boot id is the proof either way.
        with contextlib.suppress(UnreachableError):
            await act()
        return old_boot

    async def await_new_boot(self, name: str, activity: Activity, old_boot: str) -> None:
        async def rebooted() -> None:
            if await self.boot_id(name) == old_boot:
                raise NotYetError("it has not gone down yet")

        await activity.wait_for(f"{name} to reboot", rebooted)

    async def await_ready(self, name: str, activity: Activity) -> None:
        """In the order in which a node comes up."""
        await activity.wait_for(f"{name} to answer", lambda: self.configured(name))
        if self.world.seen[name].is_voter:
            await self.await_voter(name, activity)

        async def usable() -> None:
            if self.world.seen[name].is_balancer:
                await self.configured(name)
            node = await read_node(self.kube, name) if self.world.seen[name].has_kubelet else None
            seen = self.remember(replace(await self.renew_api(name), kube=node))
            etcd = replace(self.world.etcd, healthy=frozenset({name}))
            planning = self.planning
            if reason := unreadiness(seen, replace(self.world, etcd=etcd), planning.stages, planning.expects_ready):
                raise NotYetError(reason)

        await activity.wait_for(f"{name} to be Ready", usable)

    async def await_voter(self, name: str, activity: Activity) -> None:
        async def voting() -> None:
            if self.world.seen[name].condition is not Condition.CONFIGURED:
                await self.configured(name)
            status = await self.observer.etcd_status(self.world.seen[name])
            if status is None or status.learner:  # the others need not be asked yet
                raise NotYetError("it is a learner" if status else "its etcd does not answer")
            seen = self.world.seen[name]
            self.remember(replace(seen, machine=replace(seen.machine, etcd=status, has_etcd_data=True)))
            await self.renew_etcd()
            etcd = self.world.etcd
            if name not in etcd.healthy:
                member = etcd.members.get(name)
                state = "no member" if not member else "a learner" if member.learner else "behind, or silent"
                raise NotYetError(f"it is {state}" if etcd.leader else "etcd has no leader")

        await activity.wait_for(f"{name} to be a healthy voter in etcd", voting)


Handler = Callable[[Context, Activity], Awaitable[None]]
