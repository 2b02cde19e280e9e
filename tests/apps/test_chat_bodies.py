"""An alert has the fields that each chat service documents for its webhooks."""

import json

import pytest
from yarl import URL

from dueline._hosting.chats import body_for
from tests.schedules.test_health import run

DISCORD = URL("https://discord.com/api/webhooks/1/token")


@pytest.fixture
def alert(live_server):
    """The longest text that an alert can have, near enough."""
    api, name = live_server.api, "n" * 200
    api.upsert(name, alert={})
    run(api, "FAILED", name, info="[here](https://example.com) " * 200)
    return api.all_runs(job_type="alert")[0].payload.encode()


def test_each_service_gets_the_text_where_it_looks_for_it(alert):
    assert body_for(URL("https://hooks.slack.com/services/a"), "alert", alert) == alert
    fields = json.loads(alert)

    discord = json.loads(body_for(DISCORD, "alert", alert))
    assert discord["content"].replace("\u200b", "") == fields["text"]
    assert len(discord["content"]) <= 2_000 and "](" not in discord["content"]
    assert discord["allowed_mentions"] == {"parse": []}

    for host in "prod-1.westus.logic.azure.com", "a.b.environment.api.powerplatform.com":
        teams = json.loads(body_for(URL(f"https://{host}:443/workflows/1"), "alert", alert))
        [attachment] = teams["attachments"]
        assert teams["type"] == "message" and fields.items() <= teams.items()
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        assert attachment["content"]["body"][0]["text"] == discord["content"]


def test_any_other_post_is_the_runs_data_unchanged():
    text = b'{"text":  "a"}'
    assert body_for(DISCORD, "invoice", text) == text
    assert body_for(URL("https://notdiscord.com/"), "alert", text) == text
    for data in b"\xff", b"[]", b'{"text": 1}', b'{"content": "mine"}':
        assert body_for(DISCORD, "alert", data) == data
