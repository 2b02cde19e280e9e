"""Notices a worker that has frozen with its stream open, before it can use up runs' tries."""

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter

from dueline_server.domain.times import MILLISECOND, SECOND
from dueline_server.engine.dispatch.consumers import Consumer, Delivery

# A worker that has said nothing since it was sent runs is asked for a reply.
_ASK_AFTER_S = 0.5
_ANSWER_WITHIN_S = 1.0
# A try is given up this long before its timeout, so that this comes before any server's reaper.
_LONGEST_MARGIN_S = 0.5
_MARGIN_SHARE = 0.2
# A worker that has been quiet for less than this is only busy.
_SHORTEST_SILENCE_S = 0.4

# A lease token and its run's id.
_Lease = tuple[int, str]


class SilenceWatch:
    """Watches one stream whose worker reports how many of its runs it has started.

    It outlives the stream, as a worker that dies also leaves runs that it never started.
    """

    def __init__(
        self,
        consumer: Consumer,
        stall: Callable[[Consumer], None],
        give_up: Callable[[Consumer, Mapping[int, str]], None],
    ) -> None:
        self._is_listening = True
        self._consumer = consumer
        self._stall = stall
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._runs_sent = self._runs_started = 0
        # The lease tokens of the latest runs that it was sent, no more of them than it holds.
        self._latest_tokens: deque[int] = deque()
        # When it last spoke or, if it was sent runs after that, when the first of them went.
        self._silent_since = 0.0
        self._owes_reply = False
        self._reply_timer: asyncio.TimerHandle | None = None
        # The runs with timeouts that it may not have started, in groups that are due together. Each
        # has when to give them up, the count of the last of them, and the runs by their counts.
        self._timed: list[tuple[float, int, dict[int, _Lease]]] = []
        self._timeout_timer: asyncio.TimerHandle | None = None
        self._timeout_timer_due = math.inf

    @contextmanager
    def not_listening(self) -> Iterator[None]:
        """While the server does not read the stream, the worker's silence means nothing."""
        self._is_listening = False
        try:
            yield
        finally:
            self._is_listening, self._silent_since = True, self._loop.time()

    def note_heard(self, runs_started: int) -> None:
        self._silent_since, self._owes_reply = self._loop.time(), False
        if runs_started > self._runs_started:
            self._runs_started = runs_started
            while self._timed and self._timed[0][1] <= runs_started:
                heapq.heappop(self._timed)

    def note_sent(self, delivery: Delivery) -> None:
        now = self._loop.time()
        if not self._owes_reply:
            self._silent_since, self._owes_reply = now, True
            self._reply_timer = self._reply_timer or self._loop.call_later(_ASK_AFTER_S, self._ask)
        if any(map(attrgetter("timeout_ms"), delivery.runs)):
            self._note_timeouts(delivery, now)
        self._runs_sent += len(delivery.runs)
        self._latest_tokens.extend(map(attrgetter("lease_token"), delivery.runs))
        for _ in range(len(self._latest_tokens) - len(self._consumer.run_ids)):
            self._latest_tokens.popleft()

    def sent_after(self, count: int) -> dict[int, str]:
        """The runs, by token, that it still holds of those that it was sent after so many."""
        held, tokens = self._consumer.run_ids, self._latest_tokens
        counted = enumerate(tokens, self._runs_sent - len(tokens))
        return {token: held[token] for n, token in counted if n >= count and token in held}

    def _ask(self) -> None:
        self._reply_timer = None
        if not self._owes_reply or self._consumer.closed:
            return
        if (left_s := self._silent_since + _ASK_AFTER_S - self._loop.time()) > 0:
            self._reply_timer = self._loop.call_later(left_s, self._ask)
            return
        self._consumer.is_reply_wanted = True
        self._consumer.has_news.set()
        self._reply_timer = self._loop.call_later(
            _ANSWER_WITHIN_S, self._check_answer, self._silent_since
        )

    def _check_answer(self, silent_since: float) -> None:
        if self._silent_since == silent_since and self._is_listening:
            self._reply_timer = None
            self._stall(self._consumer)
        else:
            self._ask()

    def _note_timeouts(self, delivery: Delivery, now: float) -> None:
        by_span: dict[int, dict[int, _Lease]] = {}
        for count, run in enumerate(delivery.runs, self._runs_sent + 1):
            if run.timeout_ms:
                # The first lease of a run that is sent ahead shows that its timeout comes later.
                span = max(run.timeout_ms * MILLISECOND, run.expires_at - delivery.reserved_at)
                by_span.setdefault(span, {})[count] = run.lease_token, run.id
        for span, runs in by_span.items():
            span_s = span / SECOND
            due = now + span_s - min(span_s * _MARGIN_SHARE, _LONGEST_MARGIN_S)
            heapq.heappush(self._timed, (due, max(runs), runs))
        self._set_timeout_timer()

    def _set_timeout_timer(self) -> None:
        if self._timed and (due := self._timed[0][0]) < self._timeout_timer_due:
            if self._timeout_timer:
                self._timeout_timer.cancel()
            self._timeout_timer = self._loop.call_at(due, self._check_timeouts)
            self._timeout_timer_due = due

    def _check_timeouts(self) -> None:
        self._timeout_timer_due, now = math.inf, self._loop.time()
        unstarted: dict[int, str] = {}
        while self._timed and self._timed[0][0] <= now:
            _, _, runs = heapq.heappop(self._timed)
            unstarted.update(run for count, run in runs.items() if count > self._runs_started)
        if unstarted and self._is_listening and now - self._silent_since >= _SHORTEST_SILENCE_S:
            self._give_up(self._consumer, unstarted)
        self._set_timeout_timer()
