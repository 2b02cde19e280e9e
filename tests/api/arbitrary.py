"""Arbitrary well-formed requests, made from the descriptors.

Most values are ones that the server accepts, or has itself returned, so that a request gets past
validation and meets the records that earlier ones made. The rest are hostile.
"""

import uuid
from collections import defaultdict, deque

from google.protobuf.descriptor import FieldDescriptor

_HOSTILE_TEXT = [
    *("", " ", "\0", "a\0b", "\x1f", "\n", "é" * 200, "x" * 201, "𝒳" * 70_000, "\U0010ffff"),  # noqa: RUF001
    *("%", "_", "\\", "'; DROP TABLE runs; --", "%s {0} :now $1 ?", "app/", "app/a", "a/s", "../"),
    *("null", "[]", "{", '{"a": 1e999}', '{"a": "\\u0000"}', '{"\\ud800": "\\udc00"}', "NaN"),
    *("[" * 5_000, "9" * 5_000, "-1", "١٢", "@every 0s", "0 0 30 2 *", "* * * * * *"),
    *("Europe", "posixrules", "00000000-0000-0000-0000-000000000000", "F" * 32),
]
_HOSTILE_INTEGERS = [-(2**63), -(2**31), -1, 0, 1, 65_535, 10**9, 2**31 - 1, 3 * 10**12, 2**63 - 1]
_HOSTILE_DOUBLES = [0.0, -1.0, 5e-324, 1e308, float("inf"), float("-inf"), float("nan")]
_HOSTILE_SECONDS = [-(2**63), -62_135_596_800, -1, 0, 2**31, 253_402_300_799, 2**63 - 1]

_JSON = ["{}", '{"a": [1, 2.50, null], "caller": "x"}']
_CRONS = ["0 * * * * *", "0 */5 * * * *", "0 30 2 L * ?", "0 0 0 29 2 *"]
_QUEUES, _TYPES = ["default", "default", "other"], ["a", "b"]
_PLAUSIBLE_TEXT = {
    "job_name": ["one", "two", "three", "a/a"],
    "cron_expr": [*_CRONS, "@every 90s", "@daily"],
    "cron": _CRONS,
    "timezone": ["UTC", "Europe/Berlin", "Australia/Lord_Howe"],
    "queue": _QUEUES,
    "pool": _QUEUES,
    "queues": [*_QUEUES, "app/a"],
    "name": ["a", "a", "b", "default"],
    "page_token": [""],
}
# Without these, nearly every request would be refused at once.
_USUALLY_SET = {
    *("job", "job_name", "script_name", "job_type", "run_id", "lease_token", "outcome", "runs"),
    *("worker", "results", "leases", "manifest", "name", "provides", "capability", "cron"),
    *("capacity", "per_ms"),
}
_USUALLY_SET_IN = {
    "BackfillRequest": {"start", "end"},
    "PreviewScheduleRequest": {"cron_expr"},
    "AppScheduleManifest": {"id"},
    "AddChildRequest": {"child"},
    "StartWaitRequest": {"kind", "delay_ms"},
}


class Arbitrary:
    def __init__(self, chance, clock):
        self._chance, self._clock = chance, clock
        self._seen = defaultdict(lambda: deque(maxlen=12))
        self._hostility = self._fullness = 0

    def learn(self, message):
        """Remembers the run ids, leases and page tokens in a response."""
        for field, value in message.ListFields():
            if field.message_type and not field.message_type.GetOptions().map_entry:
                for item in value if field.is_repeated else [value]:
                    self.learn(item)
            elif field.name == "next_page_token":
                self._seen["page_token"].append(value)
        if message.DESCRIPTOR.name in ("JobPayload", "JobStatus", "EnqueuedRun") and message.id:
            self._seen["run_id"].append(message.id)
        if message.DESCRIPTOR.name == "JobPayload":
            self._seen["lease"].append((message.id, message.lease_token))

    def request(self, kind):
        self._hostility = self._chance.choice([0, 0, 0.05, 0.15, 0.6])
        self._fullness = self._chance.choice([0.05, 0.15, 0.4])
        request = kind()
        self._fill(request)
        if hasattr(request, "wait_ms"):
            request.wait_ms = min(request.wait_ms, 1)
        return request

    def _is_hostile(self):
        return self._chance.random() < self._hostility

    def _fill(self, message):
        chance, described = self._chance, message.DESCRIPTOR
        message.SetInParent()
        if described.name == "Timestamp":
            return self._fill_timestamp(message)
        usual = _USUALLY_SET | _USUALLY_SET_IN.get(described.name, set())
        if described.name == "ExplainRequest":
            usual = {chance.choice(["run_id", "job_name"])}
        elif described.name == "Job" and chance.random() < 0.6:
            usual |= {"cron_expr"}
        for field in described.fields:
            if chance.random() < (0.95 if field.name in usual else self._fullness):
                self._set(message, field)
        if hasattr(message, "lease_token") and self._seen["lease"] and not self._is_hostile():
            message.run_id, message.lease_token = chance.choice(self._seen["lease"])

    def _fill_timestamp(self, message):
        if self._is_hostile():
            message.seconds = self._chance.choice(_HOSTILE_SECONDS)
            message.nanos = self._chance.choice([0, 0, -1, 999_999_999, 10**9])
        else:
            message.seconds = self._clock() // 10**6 + self._chance.randint(-900, 300)

    def _set(self, message, field):
        held, count = getattr(message, field.name), self._chance.randint(1, 3)
        if field.message_type and field.message_type.GetOptions().map_entry:
            if field.message_type.fields_by_name["value"].message_type:
                self._fill(held[self._text(field)])
            else:
                held[self._text(field)] = self._text(field)
        elif field.message_type:
            for item in [held.add() for _ in range(count)] if field.is_repeated else [held]:
                self._fill(item)
        elif field.is_repeated:
            held.extend(self._scalar(field) for _ in range(count))
        else:
            setattr(message, field.name, self._scalar(field))

    def _scalar(self, field):
        chance, hostile = self._chance, self._is_hostile()
        match field.type:
            case FieldDescriptor.TYPE_STRING:
                return self._text(field)
            case FieldDescriptor.TYPE_BYTES:
                return chance.randbytes(chance.choice([0, 1, 300]))
            case FieldDescriptor.TYPE_BOOL:
                return chance.random() < 0.5
            case FieldDescriptor.TYPE_ENUM:
                known = [value.number for value in field.enum_type.values]
                return chance.choice([-1, 99] if hostile else known)
            case FieldDescriptor.TYPE_DOUBLE:
                return chance.choice(_HOSTILE_DOUBLES if hostile else [1.0, 2.5])
            case FieldDescriptor.TYPE_INT32 | FieldDescriptor.TYPE_INT64:
                if not hostile:
                    return chance.choice([1_000, 90_000] if "_ms" in field.name else [0, 1, 2, 5])
                bound = 2**31 if field.type == FieldDescriptor.TYPE_INT32 else 2**63
                return chance.choice([n for n in _HOSTILE_INTEGERS if -bound <= n < bound])
        raise NotImplementedError(f"no values for the type of {field.full_name}")

    def _text(self, field):
        chance, name = self._chance, field.name
        if self._is_hostile():
            return chance.choice(_HOSTILE_TEXT)
        if name.endswith("run_id") or name == "job_id" or field.full_name.endswith("NewRun.id"):
            fresh = str(uuid.UUID(int=chance.getrandbits(128)))
            return chance.choice([fresh, *self._seen["run_id"]])
        plausible = _JSON if name.endswith("_json") else _PLAUSIBLE_TEXT.get(name, _TYPES)
        return chance.choice([*plausible, *self._seen[name]])
