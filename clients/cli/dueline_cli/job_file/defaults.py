"""Which keys of `[defaults]` a job takes."""

from collections.abc import Mapping
from typing import Any

from dueline_cli.job_file import commands

_ONLY_WITH_CRON = {"anchor", "start", "end", "exclude"}
# A job that sets one key of a group takes none of the others from the defaults.
_ALTERNATIVES = ({"cron", "at", "on-event"}, {"enabled", "paused"}, {"script", "command"})
# These are tables whose entries are independent, so a job's own are added to the defaults'.
_MERGED = ("env", "label", "tag")


def with_defaults(own: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A default that cannot apply to this kind of job is left out."""
    unwanted = {key for pair in _ALTERNATIVES if pair & own.keys() for key in pair}
    if defaults.get("alert") is False and any(own[key] for key in own if key.startswith("alert-")):
        unwanted.add("alert")
    has = (defaults.keys() - unwanted) | own.keys()
    unwanted |= {"params"} if "command" in has else commands.MEANINGS.keys()
    if "on-event" in has:
        unwanted.add("overlap")
    if "cron" not in has:
        unwanted |= _ONLY_WITH_CRON
    elif not str(own.get("cron", defaults.get("cron"))).strip().lower().startswith("@every"):
        unwanted.add("anchor")

    taken = {key: value for key, value in defaults.items() if key not in unwanted}
    merged = {
        key: taken[key] | own[key]
        for key in _MERGED
        if isinstance(taken.get(key), dict) and isinstance(own.get(key), dict)
    }
    return {**taken, **own, **merged}
