"""How much the server sends ahead when it is left to choose."""

from dueline_server.domain.prefetch import Pace


def work(pace, capacity, handler_s, rounds, now=0.0, round_trip_s=0.01, messages=1):
    """Keeps every handler busy, and has them all end together. Returns the time afterwards."""
    pace.note_load(capacity, now)
    for _ in range(rounds):
        now += handler_s
        for _ in range(messages):
            pace.note_ended(capacity / messages, now)
            pace.note_round_trip(round_trip_s)
    return now


def ahead(capacity, handler_s, rounds=200, **options):
    pace = Pace(capacity)
    return pace.weight_ahead(work(pace, capacity, handler_s, rounds, **options))


def test_it_covers_a_few_round_trips_and_never_more_than_half_a_second():
    assert 40 <= ahead(16, 0.01) <= 48
    assert 200 <= ahead(16, 0.01, round_trip_s=0.05) <= 240
    assert 700 <= ahead(16, 0.01, round_trip_s=5) <= 800


def test_slow_handlers_get_nothing_ahead_even_if_they_end_together():
    assert ahead(1, 0.1) == ahead(4, 0.4) == ahead(100, 10, messages=10) == 0


def test_it_stays_out_where_the_capacity_alone_fills_a_transaction():
    assert (ahead(100, 0.0001), ahead(1_500, 0.0001), ahead(2_000, 0.0001)) == (3_800, 1_000, 0)


def test_it_risks_no_more_than_has_been_seen_to_end():
    assert (ahead(1, 0.0001, rounds=0), ahead(1, 0.0001, rounds=3)) == (0, 3)


def test_it_forgets_the_pace_when_the_handlers_slow_down_or_have_long_been_idle():
    pace = Pace(4)
    now = work(pace, 4, 0.001, 1_000)
    assert pace.weight_ahead(now) > 100
    assert pace.weight_ahead(now + 0.6) == 0
    now = work(pace, 4, 0.6, 1, now)
    assert pace.weight_ahead(now) == 0
    now = work(pace, 4, 0.001, 2_000, now)
    pace.note_load(0, now)
    assert pace.weight_ahead(now + 1) > 100
    assert pace.weight_ahead(now + 60) == 0
