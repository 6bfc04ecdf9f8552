"""Random layouts, failures and edits. The model asserts, at every step, that quorum holds and etcd is founded once."""

import random

import pytest

from tests.support.simulation import Simulation
from trivet.engine.plan import Disruption

POOL = [*(f"cp-{n}" for n in range(1, 6)), "pi-1", "pi-2", *(f"worker-{n}" for n in range(1, 4))]


def layout(dice):
    return sorted({f"cp-{dice.randint(1, 5)}", *dice.sample(POOL, dice.randint(0, 7))})


def edit(model, dice):
    match dice.randrange(4):
        case 0:
            model.write(layout(dice))
        case 1:
            model.write(kubernetes="v1.34.3")
        case 2:
            model.write(talos=f"v1.12.{model.cluster.talos.version.patch + 1}")
        case 3:
            for box in model.boxes.values():
                box.drift = dice.choice([None, *list(Disruption)[:3]]) if box.configured else None


def fail(model, dice):
    """Never destroys a majority's data: that calls for a restore, and not for a plan."""
    name = dice.choice(sorted(model.boxes))
    match dice.randrange(4):
        case 0:
            model.boxes[name].on = False
        case 1:
            model.boxes[name].host_is_down = True
        case kind:
            holders = {each for each in model.members if each in model.boxes and model.boxes[each].has_data}
            if 2 * len(holders - {name}) > len(model.members):
                model.wipe(name) if kind == 2 or name.startswith("pi") else model.boxes.pop(name)


def mend(model):
    for name, box in model.boxes.items():
        box.host_is_down = False
        box.on = box.on or name.startswith("pi")


def history(folder, seed):
    dice = random.Random(seed)
    model = Simulation(folder, layout(dice))
    for _ in range(12):
        if not (plan := model.plan()).refusals:
            model.play(plan, dice, limit=dice.choice([None, dice.randint(0, len(plan.steps))]))
        if model.boxes and dice.random() < 0.4:
            fail(model, dice)
        if dice.random() < 0.3:
            mend(model)
        if model.bootstraps and dice.random() < 0.4:
            edit(model, dice)
    mend(model)
    plan = model.converge()
    assert (plan.refusals, plan.unknown) == ((), ())
    assert model.bootstraps == 1
    assert model.alive == model.members == {node.name for node in model.cluster.voters}
    assert model.registered == set(model.names)
    assert {name for name, box in model.boxes.items() if box.configured} == set(model.names)


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 1500), marks=pytest.mark.slow)])
def test_no_accepted_plan_costs_quorum_and_every_interrupted_one_converges(tmp_path, seeds):
    for seed in seeds:
        try:
            history(tmp_path, seed)
        except (AssertionError, ValueError) as error:
            raise AssertionError(f"seed {seed}: {error}") from error
