"""Every field is given every odd value, which a fuzzer would need luck to do."""

from tests.fuzz import job_files, json_requests
from tests.fuzz.support import REQUESTS

JSON_VALUES = [
    *("null", "true", "-1", "1.5", "1e400", "9" * 400, "[]", "{}", "[null]", "[[]]", "[true]"),
    *('""', '" 1"', '"1e400"', '"NaN"', '"\\ud800"', '"\\u0000"', '["\\ud800"]', '"\u0663"'),
    *('{"a":null}', '{"a":1}', '{"\\ud800":""}', '"0001-01-01T00:00:00+23:59"'),
    *('"2027-01-01T00:00:00.1e9Z"', '"2027-01-01T00:00:00+:"', '"9999-12-31T23:59:59-01:00"'),
]
TOML_VALUES = [
    *("0", "-1", "true", "inf", "nan", "1e30", "9" * 19, "9" * 400, "[]", "{}", "[[]]", "{a=[]}"),
    *('""', '" "', '"\\u0000"', '"999999999999999d"', '"a=99999999999/999999999999999d"'),
    *("09:00:00", "0001-01-01", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999Z"),
]


def templates(message, seen):
    """Yields a document for each field that is not in `seen`, with VALUE in that field's place."""
    for field in message.fields:
        if field not in seen:
            seen.add(field)
            yield f'{{"{field.name}":VALUE}}'
            for inner in templates(field.message_type, seen) if field.message_type else ():
                value = f"[{inner}]" if isinstance(field.default_value, list) else inner
                yield f'{{"{field.name}":{value}}}'


def test_a_json_request_takes_or_refuses_each_value_in_each_field():
    seen = set()
    accepted = {
        json_requests.check(bytes([index]) + template.replace("VALUE", value).encode())
        for index, kind in enumerate(REQUESTS)
        for template in templates(kind.DESCRIPTOR, seen)
        for value in JSON_VALUES
    }
    assert accepted == {True, False}


def test_a_file_of_jobs_takes_or_refuses_each_value_under_each_key():
    accepted = set()
    for key in job_files.KEYS:
        for value in TOML_VALUES:
            job = {"script": '"s"', "cron": '"@every 1d"', key: value}
            lines = "\n".join(map("=".join, job.items()))
            accepted.add(job_files.check(f'owner="o"\n[jobs.j]\n{lines}'.encode()))
    assert accepted == {True, False}
