"""The one place where the server reads the time."""

import time

from bus_core.times import SECOND

# Linux's plain monotonic clock stops during suspend, which would look like a jump of the wall.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_SMALL_STEP_NS = 60 * SECOND
_PROBATION = 100


class Clock:
    """The system's clocks. Tests pass a subclass."""

    def wall_ns(self) -> int:
        return time.time_ns()

    def monotonic(self) -> float:
        return time.clock_gettime(_ELAPSED)


class SteadyClock:
    """Wall time that doubts a leap forward.

    Times of receipt never go back and age deletes messages, so believing a wrong leap cannot be
    undone. A leap is believed once it has lasted a hundredth of its size; until then, time goes on
    from where it was.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.monotonic = clock.monotonic
        self._offset = clock.wall_ns() - self._elapsed_ns()
        self._doubted_since = 0
        self.doubted_leap_ns = 0

    def _elapsed_ns(self) -> int:
        return int(self._clock.monotonic() * SECOND)

    def now_ns(self) -> int:
        wall, elapsed = self._clock.wall_ns(), self._elapsed_ns()
        leap = wall - elapsed - self._offset
        if leap > _SMALL_STEP_NS:
            if not self.doubted_leap_ns:
                self._doubted_since = elapsed
            if (elapsed - self._doubted_since) * _PROBATION < leap:
                self.doubted_leap_ns = leap
                return elapsed + self._offset
        self.doubted_leap_ns = 0
        # After a step back the old offset stays, so that the way forward again is no leap.
        self._offset = max(self._offset, wall - elapsed)
        return wall
