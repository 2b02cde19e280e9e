"""Stored keys: a caller's key joined to its scope, and the keys of jobs' slots."""

# Joins the parts of a scoped key. Names cannot contain it.
KEY_SEPARATOR = "\x1f"
_ALERTS_SCOPE = "alerts"


def scoped_key(key: str, *scope: object) -> str | None:
    """A caller's key joined to what it is unique within. The key comes first, for searching."""
    if not key:
        return None
    return KEY_SEPARATOR.join([key, *("" if part is None else str(part) for part in scope)])


def callers_key(scoped: str | None) -> str:
    return scoped.partition(KEY_SEPARATOR)[0] if scoped else ""


def tenant_in_key(scoped: str) -> int | None:
    """For a key whose scope starts with its tenant."""
    tenant = scoped.split(KEY_SEPARATOR)[1]
    return int(tenant) if tenant else None


def job_slot_key(job_name: str) -> str:
    return KEY_SEPARATOR + job_name


def orphans_slot_key(job_name: str) -> str:
    """For the runs of a deleted job, so that they do not hold up a new job of its name."""
    return job_slot_key(job_name) + KEY_SEPARATOR


def alerts_slot_key(job_name: str, queue: str, tenant_id: int | None) -> str | None:
    """An ordered key. Alerts left on an earlier queue hold up no later one."""
    return scoped_key(job_name, tenant_id, queue, _ALERTS_SCOPE)


def job_of_slot(slot_key: str) -> str | None:
    return slot_key[1:] if slot_key.startswith(KEY_SEPARATOR) else None
