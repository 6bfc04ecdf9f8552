"""Time spans and calendar events, as unit files write them."""

import re
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SHORTHANDS = {
    "minutely": "*:*:00",
    "hourly": "*:00:00",
    "daily": "00:00:00",
    "weekly": "Mon 00:00:00",
    "monthly": "*-*-01 00:00:00",
}
_EVENT = re.compile(
    r"(?:(?P<weekdays>[A-Za-z]{3}[A-Za-z,.]*)(?: +|$))?"
    r"(?:(?:(?P<year>[\d*,./]+)-)?(?P<month>[\d*,./]+)-(?P<day>[\d*,./]+)(?: +|$))?"
    r"(?:(?P<hour>[\d*,./]+):(?P<minute>[\d*,./]+)(?::(?P<second>[\d*,./]+))?)? *(?P<zone>[A-Z][\w/+-]+)?"
)


def seconds(span: str) -> float:
    if span == "infinity":
        return float("inf")
    parts = re.findall(r"([\d.]+) *(ms|[smhdw]?)[a-z]*", span)
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def next_event(expression: str, after: datetime) -> datetime | None:
    """Raises ValueError for what systemd would not parse."""
    event = _EVENT.fullmatch(_SHORTHANDS.get(expression, expression))
    if event is None:
        raise ValueError(expression)
    zone = UTC if event["zone"] in (None, "UTC") else ZoneInfo(event["zone"])
    named = re.sub(r"[a-z]+", lambda day: str(_DAYS.index(day[0][:3])), (event["weekdays"] or "*").lower())
    weekdays, years = _values(named, 0, 6), _values(event["year"] or "*", 1970, 2199)
    months, days = _values(event["month"] or "*", 1, 12), _values(event["day"] or "*", 1, 31)
    clock = [_values(event[part] or "0", 0, top) for part, top in (("hour", 23), ("minute", 59), ("second", 59))]
    for ahead in range(4 * 366):
        day = after.astimezone(zone).date() + timedelta(ahead)
        if day.weekday() in weekdays and day.year in years and day.month in months and day.day in days:
            times = (time(hour, minute, second) for hour in clock[0] for minute in clock[1] for second in clock[2])
            moments = (datetime.combine(day, each, zone) for each in times)
            if found := next((moment for moment in moments if moment > after), None):
                return found
    return None


def _values(field: str, lowest: int, highest: int) -> list[int]:
    """Unlike cron, systemd has no `*/5`."""
    if field == "*":
        return list(range(lowest, highest + 1))
    values: set[int] = set()
    for item in field.split(","):
        span, _, step = item.partition("/")
        first, _, last = span.partition("..")
        end = int(last) if last else highest if step else int(first)
        if not lowest <= int(first) <= end <= highest:
            raise ValueError(field)
        values.update(range(int(first), end + 1, int(step or 1)))
    return sorted(values)
