from trivet.cli.timings import timing_table
from trivet.engine.plan import Step
from trivet.engine.runner import Timing


def test_steps_that_overlap_are_not_counted_twice():
    timings = [
        Timing(Step("start-vm", "a", ""), 102, 106),
        Timing(Step("start-vm", "b", ""), 103, 109),
        Timing(Step("configure", "a", ""), 106, 110),
    ]
    assert [" ".join(row.split()) for row in timing_table(timings, 100, 111)[1:]] == [
        "start-vm 2 2.0 s 7.0 s 6.0 s, b",
        "configure 1 6.0 s 4.0 s 4.0 s, a",
        "observing, planning and asking 3.0 s",
        "in all 3 11.0 s",
    ]
