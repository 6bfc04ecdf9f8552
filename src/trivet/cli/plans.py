"""Shows a plan, and asks for consent to it."""

import signal
import sys

from trivet.cli.output import columns, counted, show
from trivet.engine.plan import Disruption, Plan, Step
from trivet.errors import RefusedError


def show_plan(plan: Plan) -> None:
    rows = columns([[f"  {step.action}", step.target, f"{_warning(step)}{step.reason}"] for step in plan.steps])
    if plan.steps:
        show(f"Plan: {counted(len(plan.steps), 'step')}")
    for step, row in zip(plan.steps, rows, strict=True):
        show("\n".join([row, *(f"      {line}" for line in step.details)]))
    if not plan.steps and not plan.refusals:
        show("Nothing can be done now." if plan.unknown else "Nothing to do.")
    show_notes(plan.notes)


def show_notes(notes: tuple[str, ...]) -> None:
    for note in notes:
        show(f"note: {note}")


def _warning(step: Step) -> str:
    words = [] if step.disruption is Disruption.NONE else [step.disruption.value]
    words += ["downtime"] * step.downtime + ["deferred"] * step.deferred
    return f"[{', '.join(words)}] " if words else ""


def answer_to(question: str, flags: str) -> str:
    if not sys.stdin.isatty():
        raise RefusedError(f"this needs your consent, and there is no terminal to ask on; add {flags}")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print(question, end=" ", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return ""
    finally:
        signal.signal(signal.SIGINT, handler)


def confirm(plan: Plan, yes: bool) -> bool:
    show_plan(plan)
    return yes or answer_to("Go on? [y/N]", "--yes").lower() in ("y", "yes")
