"""The work that a chaos run does, and the limits that it must keep to."""

import itertools
import random
import uuid

from dueline import Debounce, NewRun, RateLimit, RetryPolicy

QUEUES = ["capped", "paced", "default"]
# Only the sleeper serves this one.
STALE_QUEUE = "stale"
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

# However often it is lost, every run must succeed in the end.
_PERSISTENT = {"max_retries": 2, "base_delay_ms": 50, "max_redeliveries": 100}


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


def new_runs(name, seed):
    """Endless. The first is for the sleeper, so that even a tiny run has a stale result."""
    chance = random.Random(f"{seed} {name}")
    for number in itertools.count():
        data = {"serial": f"{name}-{number}", "fails": chance.random() < 0.02}
        options = {"priority": chance.randrange(3), "retry_policy": RetryPolicy(**_PERSISTENT)}
        kind = chance.random() if number else 0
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
        # Its own id makes it safe to repeat after a call has timed out.
        run_id = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        yield NewRun("work", data, id=run_id, **options)


def _add_keys(name, number, chance, data, options):
    if chance.random() < 0.3:
        options["tenant_id"] = PAUSED_TENANT
    if chance.random() < 0.6:
        line = f"{name}-{options.get('tenant_id')}-{chance.randrange(ORDERED_KEYS_PER_PRODUCER)}"
        data |= {"line": line, "number": number, "fails": chance.random() < 0.2}
        options |= {"concurrency_key": line, "ordered": True}
    data["costs"] = {key: chance.randint(1, 3) for key in KEY_RATES if chance.random() < 0.5}
    options["rate_limits"] = [
        RateLimit(key, *KEY_RATES[key], cost, shared=True) for key, cost in data["costs"].items()
    ]
