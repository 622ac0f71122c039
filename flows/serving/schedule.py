"""When refreshes run, as the user writes it and as Prefect wants it."""

import asyncio
import re
from datetime import datetime, timedelta
from difflib import get_close_matches
from zoneinfo import ZoneInfo, available_timezones

from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.server.schemas import schedules as server_schedules

from shardmill.base.errors import Error

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SHORTEST, _LONGEST = timedelta(seconds=10), timedelta(days=90)


def make_schedule(
    cron: str | None, interval: str | None, timezone: str | None
) -> CronSchedule | IntervalSchedule | None:
    """Turns the flags of `shardmill serve` into a Prefect schedule, or into None without any."""
    zone = _zone(timezone or "UTC")
    if cron is not None:
        return _cron(cron, zone)
    if interval is not None:
        # Counting from a fixed midnight, and not from now, keeps restarts from putting runs off.
        anchor = datetime(2024, 1, 1, tzinfo=ZoneInfo(zone))
        return IntervalSchedule(interval=_duration(interval), anchor_date=anchor, timezone=zone)
    if timezone is not None:
        raise Error("--timezone applies to a schedule. Add --cron or --interval.")
    return None


def next_time(schedule: CronSchedule | IntervalSchedule) -> datetime:
    """Returns when the next run is due, as the server will work it out."""
    twin = getattr(server_schedules, type(schedule).__name__)(**schedule.model_dump())
    return asyncio.run(twin.get_dates(n=1))[0]


def _zone(name: str) -> str:
    zones = {zone.lower(): zone for zone in sorted(available_timezones())}
    if name.lower() in zones:
        return zones[name.lower()]
    city = "/" + name.lower().replace(" ", "_")
    near = [zone for zone in zones if zone.endswith(city)] or get_close_matches(name.lower(), zones)
    hint = f"Did you mean {zones[near[0]]!r}?" if near else "Give one such as Europe/Paris or UTC."
    raise Error(f"--timezone: {name!r} is not a time zone. {hint}")


def _cron(expression: str, zone: str) -> CronSchedule:
    try:
        schedule = CronSchedule(cron=expression, timezone=zone)
        next_time(schedule)  # 30 February is well formed, and never comes
    except ValueError:
        raise Error(
            f"--cron: {expression!r} is not a cron expression. Give minute, hour, day, month and "
            'weekday in quotes, such as "0 3 * * *".'
        ) from None
    return schedule


def _duration(text: str) -> timedelta:
    if not re.fullmatch(r"([0-9]{1,8}[smhd]){1,4}", text):
        raise Error(f"--interval: {text!r} is not a duration. Write one such as 15m, 6h or 1d12h.")
    seconds = sum(int(n) * _SECONDS[unit] for n, unit in re.findall(r"(\d+)(\w)", text))
    if not _SHORTEST.total_seconds() <= seconds <= _LONGEST.total_seconds():
        raise Error(f"--interval: {text} is not from 10s to 90d. For longer ones use --cron.")
    return timedelta(seconds=seconds)
