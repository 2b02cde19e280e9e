"""Which runs a stream may hold unstarted, beyond its capacity, and on what terms."""

from dueline_server.domain.limits import KIB
from dueline_server.domain.spec import Spec
from dueline_server.domain.task_policies import TaskPolicy, run_policy

# A worker hands back a run that has waited this long, so its lease and timeout get as much more.
MAX_WAIT_MS = 1_000
# A larger run gains little from being sent ahead, and many of them would fill a worker's memory.
MAX_RUN_BYTES = 64 * KIB

# A stream whose capacity is as much as one transaction may lease gains nothing from more runs.
_RUNS_PER_TRANSACTION = 2_000
# A result may wait for one commit and then take another, and the network takes its time too.
_ROUND_TRIPS_AHEAD = 3
_SHORTEST_ROUND_TRIP_S = 0.01
# However slow the commits, a stream gets no more than it will start in half the allowed wait.
_LONGEST_AHEAD_S = MAX_WAIT_MS / 1_000 / 2
# The pace is taken over about this long, or over two rounds of every handler if that is longer.
_WINDOW_S = 0.25
_WINDOW_ROUNDS = 2
# After this long with no work, the next runs may be of quite another kind.
_FORGET_WHEN_IDLE_S = 10.0
# The share of a moving average that its newest sample makes up.
_SMOOTHING = 0.2


def may_send_ahead(stored_spec: bytes, task: TaskPolicy) -> bool:
    """A waiting run is lost if its worker dies, so it must be allowed another delivery."""
    changed = run_policy(stored_spec, task)
    return Spec.decode(changed.spec if changed else stored_spec).retries.max_redeliveries > 0


class Pace:
    """Measures how fast a stream's handlers work, to choose how much to send it ahead.

    The server cannot see when a try starts. But it knows how much of the capacity is occupied at
    each moment, and that, summed over time, is the time that the ended tries have taken.
    All times are seconds on one monotonic clock.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._round_trip_s = _SHORTEST_ROUND_TRIP_S
        # The weight that occupies handlers, and since when.
        self._occupied, self._since = 0, 0.0
        # Within the window: occupied weight times seconds, and the weight of the tries that ended.
        self._weight_seconds = self._ended = 0.0
        # What has ended since the handlers were last slow or idle. No more than this is risked.
        self._evidence = 0.0

    def note_load(self, load: int, now: float) -> None:
        """Takes the weight that the stream holds from now on."""
        self._advance(now)
        self._occupied = min(load, self._capacity)

    def note_ended(self, weight: float, now: float) -> None:
        """Takes tries whose handlers have run, and not those that were handed back."""
        self._advance(now)
        self._ended += weight
        self._evidence += weight
        windows = min(self._weight_seconds / _WINDOW_S, self._ended / _WINDOW_ROUNDS)
        if (excess := windows / self._capacity) > 1:
            self._weight_seconds /= excess
            self._ended /= excess

    def note_round_trip(self, seconds: float) -> None:
        """Takes how long some results took to be committed."""
        sample = max(seconds, _SHORTEST_ROUND_TRIP_S)
        self._round_trip_s += (sample - self._round_trip_s) * _SMOOTHING

    def weight_ahead(self, now: float) -> int:
        """What the handlers will start while the next runs are on their way. For any thread."""
        weight_seconds = self._weight_seconds + self._occupied * (now - self._since)
        if weight_seconds <= 0 or self._is_out_of_date(now):
            return 0
        per_second = self._capacity * self._ended / weight_seconds
        wanted = per_second * min(self._round_trip_s * _ROUND_TRIPS_AHEAD, _LONGEST_AHEAD_S)
        # Its handlers work on one transaction's runs while those of the next are committed.
        most = 2 * (_RUNS_PER_TRANSACTION - self._capacity)
        return max(0, int(min(wanted, self._evidence, most)))

    def _is_out_of_date(self, now: float) -> bool:
        return now - self._since > (_LONGEST_AHEAD_S if self._occupied else _FORGET_WHEN_IDLE_S)

    def _advance(self, now: float) -> None:
        if self._is_out_of_date(now):
            self._weight_seconds = self._ended = self._evidence = 0.0
        self._weight_seconds += self._occupied * (now - self._since)
        self._since = now
