from datetime import UTC, datetime

import pytest

from trivet.lab.linux import times, unit_files

FRIDAY = datetime(2026, 12, 25, 7, 30, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("daily", "2026-12-26 00:00:00+00:00"),
        ("*:0/15", "2026-12-25 07:45:00+00:00"),
        ("*-*-* 0,6,12,18:17:00 UTC", "2026-12-25 12:17:00+00:00"),
        ("Mon..Wed,Sun *-*-* 03:00:00 Europe/Berlin", "2026-12-27 03:00:00+01:00"),
        ("*-02-29 01:00", "2028-02-29 01:00:00+00:00"),
    ],
)
def test_calendar_events(expression, expected):
    assert str(times.next_event(expression, FRIDAY)) == expected


@pytest.mark.parametrize("expression", ["0 3 * * *", "*:*/5", "25:00"])
def test_cron_is_no_calendar_event(expression):
    with pytest.raises(ValueError):
        times.next_event(expression, FRIDAY)


def test_a_command_is_split_and_filled_in_as_systemd_does():
    line = r"""/bin/sh -c 'echo "$$1" ${A}' --x=a\x20b $A $UNSET"""
    assert unit_files.expand(line, {"A": "1 2"}) == ["/bin/sh", "-c", 'echo "$1" 1 2', "--x=a b", "1", "2"]
