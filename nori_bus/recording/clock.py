"""Clock times, as people give and read them: in this machine's time zone, unless they name another."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

_CLOCK = re.compile(
    r"(?:([12]\d{3}-\d\d-\d\d)[ T])?(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)?(Z|[+-]\d\d:\d\d)?", re.ASCII | re.I
)


@dataclass(frozen=True)
class ClockTime:
    time_of_day: time
    day: date | None
    resolution_s: float  # 14:03 stands for a whole minute

    @classmethod
    def parse(cls, text: str) -> "ClockTime":
        """14:03, 14:03:20.5 or 2026-03-01 14:03, each with an optional Z or +01:00. Raises ValueError."""
        if not (match := _CLOCK.fullmatch(text.strip())):
            raise ValueError("it is no clock time")
        day, hour, minute, second, fraction, zone = match.groups("")
        clock = f"{hour:0>2}:{minute}:{second or '00'}.{fraction[1:7]:0<6}{zone.upper().replace('Z', '+00:00')}"
        resolution_s = 0.0 if fraction else 1.0 if second else 60.0
        return cls(time.fromisoformat(clock), date.fromisoformat(day) if day else None, resolution_s)

    def unix_s(self, start_s: float, end_s: float) -> float:
        """With no date: the first time that the clock shows this between the two, or else the nearest."""
        first_day = datetime.fromtimestamp(start_s, self.time_of_day.tzinfo).date()
        days = [self.day] if self.day else [first_day + timedelta(later) for later in (-1, 0, 1)]
        # When summer time ends, an hour comes twice.
        times_s = [datetime.combine(d, self.time_of_day).replace(fold=f).timestamp() for d in days for f in (0, 1)]
        return min(times_s, key=lambda time_s: max(start_s - time_s - self.resolution_s, time_s - end_s, 0))


Moment = float | ClockTime  # a number counts seconds from a recording's first message


def shown(unix_s: float, timespec: str = "seconds") -> str:
    """A form that `ClockTime.parse` takes back."""
    return datetime.fromtimestamp(unix_s).isoformat(" ", timespec)
