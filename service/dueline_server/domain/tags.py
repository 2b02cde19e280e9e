"""Tags: the pairs of names by which a caller finds runs."""

from collections.abc import Mapping

from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.scoped_keys import KEY_SEPARATOR
from dueline_server.domain.spec import Tags

MAX_TAGS = 16


def checked_tags(given: Mapping[str, str]) -> Tags:
    tags = limits.check_labels("tags", given, MAX_TAGS)
    for name, _ in tags:
        if "=" in name:
            raise Invalid(
                "tags", f"the name {quoted(name)} has an =, which ends a name in a search"
            )
    return tags


def merged(inherited: Tags, own: Mapping[str, str]) -> Tags:
    """A child's own value replaces its parent's."""
    if not own:
        return inherited
    tags = tuple(sorted({**dict(inherited), **own}.items()))
    if len(tags) > MAX_TAGS:
        raise Invalid("tags", f"make {len(tags)} with the parent's; the limit is {MAX_TAGS}")
    return tags


def index_key(tag: tuple[str, str]) -> str:
    return KEY_SEPARATOR.join(tag)
