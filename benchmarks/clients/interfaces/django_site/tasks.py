from typing import Any

from django.tasks import task


@task  # type: ignore[untyped-decorator]
def echo(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return records
