"""Tags: the pairs of names by which a caller finds runs."""

from collections.abc import Mapping

from dueline_server.domain import limits
from dueline_server.domain.errors import Invalid, quoted
from dueline_server.domain.runs import KEY_SEPARATOR, InsertParams, Spec, Tags

MAX_TAGS = 16


def checked_tags(given: Mapping[str, str], inherited: Tags = ()) -> Tags:
    """A child's own value replaces its parent's."""
    own = limits.check_labels("tags", given, MAX_TAGS)
    for name, _ in own:
        if "=" in name:
            raise Invalid(
                "tags", f"the name {quoted(name)} has an =, which ends a name in a search"
            )
    tags = _merged(inherited, dict(own))
    if len(tags) > MAX_TAGS:
        raise Invalid("tags", f"make {len(tags)} with the parent's; the limit is {MAX_TAGS}")
    return tags


def tagged(params: InsertParams, more: Mapping[str, str]) -> InsertParams:
    """Adds tags that the server has chosen."""
    tags = _merged(params.tags, more)
    return params._replace(tags=tags, spec=Spec.decode(params.spec)._replace(tags=tags).encode())


def _merged(tags: Tags, more: Mapping[str, str]) -> Tags:
    return tuple(sorted({**dict(tags), **more}.items()))


def index_key(tag: tuple[str, str]) -> str:
    return KEY_SEPARATOR.join(tag)
