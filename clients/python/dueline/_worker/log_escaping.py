"""Keeps an exception, which may quote a run's data, from acting on whatever shows the log."""

import logging
import re
import traceback

# Control characters other than a newline or a tab, those that reorder text, and lone surrogates,
# for one of which a UTF-8 log would drop the whole record.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_record(record: logging.LogRecord) -> bool:
    """A logging filter that spells out unsafe characters. A record with none is left as it is."""
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
    escaped = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
    if escaped != text:
        # The traceback moves into the message, or a formatter would print it unescaped.
        record.msg, record.args, record.exc_info, record.exc_text = escaped, (), None, None
    return True
