"""Turns the time fields of a crontab line into an expression that fires at the same times.

Dueline's expressions are a superset of cron's. A form that only Dueline knows is refused here,
since the cron that the file comes from did something else with it, or nothing.
"""

import re

from dueline_cli.importers.entries import NotCarried
from dueline_server.domain.cron import parser
from dueline_server.domain.cron.ambiguity import ambiguity_of
from dueline_server.domain.errors import Invalid

_FIELDS = (parser.MINUTE, parser.HOUR, parser.DAY, parser.MONTH, parser.WEEKDAY)
_VALUE = "[0-9]{1,9}|[a-z]{3,9}"
_TERM = re.compile(
    rf"(?P<range>\*|(?P<first>{_VALUE})(?:-(?P<last>{_VALUE}))?)(?:/(?P<step>[0-9]{{1,9}}))?",
    re.ASCII | re.IGNORECASE,
)


def expression_of(fields: list[str], warnings: list[str]) -> str:
    """Takes five fields or one nickname, and adds to `warnings`. Raises NotCarried."""
    if len(fields) == 1:
        return _nickname(fields[0])
    written = [
        ",".join(_term(field, term, warnings) for term in text.split(","))
        for field, text in zip(_FIELDS, fields, strict=True)
    ]
    expression = " ".join(written)
    try:
        rule = parser.parse_expression(expression)
    except Invalid as error:
        raise NotCarried(str(error).removeprefix("cron_expr: ")) from None
    if not ambiguity_of(expression, rule):
        return expression
    warnings.append(
        "cron fires when either day field matches, and so does this job; if both should match, "
        f"write {parser.BOTH} in place of {parser.EITHER}"
    )
    return " ".join([*written[:-1], parser.EITHER + written[-1]])


def _nickname(name: str) -> str:
    if name == "@reboot":
        raise NotCarried("@reboot names no time; leave it in cron, or make it a service")
    if name not in parser.MACROS:
        raise NotCarried(f"{name[:40]!r} is not one of cron's {', '.join(parser.MACROS)}")
    return name


def _term(field: parser.Field, term: str, warnings: list[str]) -> str:
    where = f"{field.name} {term[:40]!r}"
    if "~" in term:
        raise NotCarried(f"{where} is chosen at random by cron; write a number")
    found = _TERM.fullmatch(term)
    if found is None:
        raise NotCarried(f"{where} is not cron's: it has numbers, names, *, ranges and steps")
    first, last = (_number(field, found[end], where) for end in ("first", "last"))
    if found["step"] and first is not None and last is None:
        spelled = f"{found['first']}-{field.high}/{found['step']}"
        raise NotCarried(f"crons disagree on {where}; write {spelled}, or {found['first']} alone")
    if first is not None and last is not None and first > last:
        advice = "write two ranges that each run upwards"
        if field is parser.WEEKDAY and last == 0:
            advice = f"write {first}-7"
        raise NotCarried(f"crons disagree on {where}, which runs backwards; {advice}")

    step = int(found["step"] or 1)
    if step <= field.size:
        return term
    warnings.append(
        f"{where} does not count past the end of its field, so cron uses only its first value, "
        'and so does this job; for a true interval write one such as cron = "@every 90m"'
    )
    return f"*/{field.size}" if first is None else found["first"]


def _number(field: parser.Field, text: str | None, where: str) -> int | None:
    if text is None:
        return None
    if text.isdigit():
        highest = 7 if field is parser.WEEKDAY else field.high
        if not field.low <= int(text) <= highest:
            raise NotCarried(f"{where} is out of range {field.low}-{highest}")
        return int(text)
    for value, name in enumerate(field.value_names, field.low):
        if name.lower().startswith(text.lower()):
            return value
    raise NotCarried(f"{where} is not a number{' or a name' if field.value_names else ''}")
