"""Fits an alert to the webhooks of chat services that do not read its `text`, as Slack does."""

import json
from collections.abc import Callable
from typing import Any

from yarl import URL

_ALERT_TYPE = "alert"


def _discord_fields(text: str) -> dict[str, Any]:
    return {"content": text, "allowed_mentions": {"parse": []}}


def _teams_fields(text: str) -> dict[str, Any]:
    """A workflow in Teams shows only Adaptive Cards."""
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "text": text, "wrap": True}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


FIELDS_BY_DOMAIN: dict[str, Callable[[str], dict[str, Any]]] = {
    "discord.com": _discord_fields,
    "discordapp.com": _discord_fields,
    "api.powerplatform.com": _teams_fields,
    "logic.azure.com": _teams_fields,
}


def body_for(url: URL, job_type: str, data: bytes) -> bytes:
    """The run's data. An alert keeps its keys, and gains those that its chat service needs."""
    if job_type == _ALERT_TYPE:
        for domain, fields_for in FIELDS_BY_DOMAIN.items():
            if f".{url.host}".endswith(f".{domain}"):
                return _with_fields(data, fields_for)
    return data


def _with_fields(data: bytes, fields_for: Callable[[str], dict[str, Any]]) -> bytes:
    try:
        alert = json.loads(data)
        # Both services read Markdown, in which an error's text could disguise a link.
        text = alert["text"].replace("](", "]\u200b(")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        # Anyone may enqueue a run of this type, with other data.
        return data
    return json.dumps(fields_for(text) | alert).encode()
