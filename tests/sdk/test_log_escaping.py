"""An exception that quotes a run's data cannot act on the terminal that shows a worker's log."""

from dueline import PermanentFailure, RetryPolicy
from tests.support.tools import eventually

NO_RETRIES = RetryPolicy(max_retries=0)


def test_escape_codes_in_an_exception_are_spelled_out(client, worker, start, caplog):
    @worker.handler
    def parse(ctx, text: str, place: str):
        if place == "message":
            raise ValueError(text)
        if place == "failure":
            raise PermanentFailure(text)
        raise KeyError("wrapped") from ValueError(text)

    start(worker)
    for place in ("message", "failure", "cause"):
        data = {"text": "é\x1b]0;title\x07\r\x9b2J\u202e", "place": place}
        client.enqueue(parse, data, retry_policy=NO_RETRIES).wait(30)
    eventually(lambda: caplog.text.count("of 'parse' failed for good") == 3)

    # `caplog.text` drops colour codes only, and these are none.
    assert caplog.text.replace("\n", "").isprintable()
    assert caplog.text.count(r"ValueError: é\x1b]0;title\x07\r\x9b2J\u202e" + "\n") == 2
