"""A node with our cordon on it is one that an earlier run took out of service, and did not see back."""

from trivet.cluster.intent import Action, Planning
from trivet.cluster.plans.checking import unreadiness
from trivet.cluster.world import Seen
from trivet.engine.plan import Disruption, Step
from trivet.kube.drain import CORDONED


def _interrupted(p: Planning) -> list[Seen]:
    return [each for each in p.world if each.node and each.node.manage and each.kube and each.kube.cordoned_by_us]


def _why_out(p: Planning, seen: Seen) -> str | None:
    return seen.unknown or unreadiness(seen, p.world, p.stages, p.expects_ready)


def return_to_service(p: Planning) -> None:
    """Before any other drain, whose pods may have nowhere else to go."""
    for each in _interrupted(p):
        if not _why_out(p, each):
            p.draft.then(Step(Action.UNCORDON, each.name, "an interrupted run left it cordoned"))


def hold_the_roll(p: Planning) -> None:
    """Whatever keeps that node down would take the next one too. A reboot of its own goes first, and may mend it."""
    rebooted = {step.target for step in p.draft.steps.values() if step.disruption is Disruption.REBOOT}
    for each in _interrupted(p):
        if rebooted and each.name not in rebooted and (reason := _why_out(p, each)):
            p.draft.unsettled(each.name)
            p.draft.refusals.append(
                f"{each.name} has not come back from an earlier change ({reason}), so no other node is rebooted. "
                f"Bring it back or replace it; to go on without it: kubectl annotate node {each.name} {CORDONED}-"
            )
