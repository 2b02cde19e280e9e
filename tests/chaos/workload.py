"""The work that a chaos run does, and the limits that it must keep to."""

import random
import uuid

from dueline import (
    DeadlineExceededError,
    Debounce,
    NewRun,
    RateLimit,
    RetryPolicy,
    UnavailableError,
)

QUEUES = ["capped", "paced", "default"]
# Only the sleeper serves this one.
STALE_QUEUE = "stale"
BATCH_QUEUE, BATCH_SIZE, BATCHES_AT_ONCE = "batches", 4, 3
CAPACITY = 100
# The SDK's worker is small, so that it is often full and is sent runs ahead.
SDK_CAPACITY, SDK_PREFETCH = 10, 90
# Short, so that a fault often outlasts a lease.
LEASE_MS = 2_000
QUEUE_LIMIT = 5
RATE_RUNS, RATE_PER_MS = 10, 250
KEYS, KEY_LIMIT = ["k0", "k1"], 3
# Each producer has its own, so that the order of a key's calls is known.
DEBOUNCE_KEYS_PER_PRODUCER = 3
ORDERED_KEYS_PER_PRODUCER = 3
# By key, its limit and window. A run has one of them or both, at a cost of 1 to 3.
KEY_RATES = {"fast": (30, 200), "slow": (40, 400)}
# Some runs of every keyed kind belong to this tenant, which is paused now and then.
PAUSED_TENANT = 7
_STREAK = 25

# However often it is lost, every run must succeed in the end.
_PERSISTENT = {"max_retries": 2, "base_delay_ms": 50, "max_redeliveries": 100}


def until_acknowledged(call, *arguments, **keywords):
    while True:
        try:
            return call(*arguments, **keywords)
        except (UnavailableError, DeadlineExceededError):
            continue


def details_of(data):
    """Takes a run's data, which for a batch has the details as its item."""
    return data.get("item", data)


def jobs():
    """Each ticks every second. Those that take longer than that must skip or replace."""
    shapes = {
        "every-tick": ("BUFFER_ALL", 20, 2, {"max_catch_up": 10_000}),
        "buffer-one": ("BUFFER_ONE", 1_300, 1, {}),
        "skip": ("SKIP", 2_500, 2, {}),
        "replace": ("REPLACE", 1_100, 1, {}),
    }
    return [
        {
            "job_name": name,
            "script_name": "work",
            "cron_expr": "* * * * * *",
            "overlap_policy": f"OVERLAP_POLICY_{overlap}",
            "params_json": f'{{"ms": {ms}}}',
            "concurrency": concurrency,
            "misfire_policy": misfire,
            "retry_policy": _PERSISTENT,
        }
        for name, (overlap, ms, concurrency, misfire) in shapes.items()
    ]


def _kinds(chance):
    """Endless numbers below 1. The first is the sleeper's, so even a tiny run has a stale result.

    Some come in streaks, so that each limit is pressed however light the load is.
    """
    yield 0
    while True:
        kind = chance.random()
        is_limited = 0.003 <= kind < 0.06 or 0.2 <= kind < 0.26
        yield from [kind] * (_STREAK if is_limited and chance.random() < 0.05 else 1)


def new_runs(name, seed):
    chance = random.Random(f"{seed} {name}")
    for number, kind in enumerate(_kinds(chance)):
        data = {"serial": f"{name}-{number}", "fails": chance.random() < 0.02}
        options = {"priority": chance.randrange(3), "retry_policy": RetryPolicy(**_PERSISTENT)}
        job_type = "work"
        if kind < 0.003:
            options["queue"] = STALE_QUEUE
        elif kind < 0.02:
            data |= {"ms": 20, "key": chance.choice(KEYS)}
            options |= {"concurrency_key": data["key"], "concurrency_limit": KEY_LIMIT}
        elif kind < 0.04:
            data["ms"], options["queue"] = 20, "capped"
        elif kind < 0.06:
            options["queue"] = "paced"
        elif kind < 0.09:
            options["delay_ms"] = chance.randrange(2_000)
        elif kind < 0.15:
            # So that every fault finds tries under way.
            data["ms"] = chance.randrange(1_000)
        elif kind < 0.2:
            key = f"{name}-{chance.randrange(DEBOUNCE_KEYS_PER_PRODUCER)}"
            data |= {"ms": chance.randrange(300), "debounce": key, "number": number}
            options["debounce"] = Debounce(key, chance.choice([0, 50]), max_wait_ms=200)
        elif kind < 0.26:
            _add_keys(name, number, chance, data, options)
        elif kind < 0.36:
            job_type, options["queue"] = "batch", BATCH_QUEUE
            data |= {"ms": chance.randrange(200), "fails": chance.random() < 0.1}
            if chance.random() < 0.3:
                _add_keys(name, number, chance, data, options)
            data = {"item": data}
        # Its own id makes it safe to repeat after a call has timed out.
        run_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        yield NewRun(job_type, data, id=run_id, **options)


def _add_keys(name, number, chance, data, options):
    if chance.random() < 0.3:
        options["tenant_id"] = PAUSED_TENANT
    if chance.random() < 0.6:
        line = f"{name}-{options.get('tenant_id')}-{chance.randrange(ORDERED_KEYS_PER_PRODUCER)}"
        data |= {"line": line, "number": number, "fails": chance.random() < 0.2}
        options |= {"concurrency_key": line, "ordered": True}
    elif "tenant_id" not in options:
        data["key"] = chance.choice(KEYS)
        options |= {"concurrency_key": data["key"], "concurrency_limit": KEY_LIMIT}
    data["costs"] = {key: chance.randint(1, 3) for key in KEY_RATES if chance.random() < 0.5}
    options["rate_limits"] = [
        RateLimit(key, *KEY_RATES[key], cost, shared=True) for key, cost in data["costs"].items()
    ]
