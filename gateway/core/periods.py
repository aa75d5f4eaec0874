"""The calendar periods of budgets, in UTC."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

DAY = 86400


def periods(now: float) -> Mapping[str, str]:
    """The names of the day, the week and the month, such as 2026-03-14, 2026-W11 and 2026-03."""
    return _periods(int(now // DAY))


@lru_cache(64)
def _periods(days: int) -> Mapping[str, str]:
    day = date_of(days * DAY)
    return {"day": day.isoformat(), "week": day.strftime("%G-W%V"), "month": day.isoformat()[:7]}


def date_of(now: float) -> date:
    return datetime.fromtimestamp(now, UTC).date()


def first_day(per: str, now: float) -> date:
    day = date_of(now)
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[per])


def period_end(per: str, now: float) -> datetime:
    later = first_day(per, now) + timedelta({"day": 1, "week": 7, "month": 31}[per])
    return datetime.combine(later.replace(day=1) if per == "month" else later, time(), UTC)


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")
