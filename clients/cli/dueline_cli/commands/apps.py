"""`dueline apply`, `dueline schema` and `dueline apps`."""

from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import dueline
from dueline_cli import output, words
from dueline_cli.commands.cron import tick_in_zone
from dueline_cli.connection import Server
from dueline_cli.options import AsJson, DryRun, Reason, argument, command_group

if TYPE_CHECKING:
    from dueline import AppManifest, Client
    from dueline.v1.manifest_pb2 import App
    from dueline.v1.service_pb2 import ApplyManifestResponse

# Enough to show a schedule's rhythm.
_NEXT_TIMES = 3

_COLUMNS: "output.Columns[App]" = {
    "APP": lambda app: app.name,
    "PROVIDES": lambda app: words.excerpt(",".join(app.provides)),
    "SCHEDULES": lambda app: words.excerpt(",".join(each.id for each in app.schedules)),
    "UPDATED": lambda app: words.time(app, "updated_at"),
}


def apply(
    server: Server,
    file: Annotated[Path, argument("FILE", "A manifest.json, or the folder that holds it.")],
    dry_run: DryRun = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Make an app's jobs match its manifest, all or nothing."""
    path = file / "manifest.json" if file.is_dir() else file
    manifest = dueline.load_manifest(path)
    with server.connect() as client, output.own_warnings(), output.progress(f"Applying {path}"):
        try:
            reply = client.apply_manifest(manifest, dry_run=dry_run, reason=reason)
        except (dueline.InvalidArgumentError, dueline.ResourceExhaustedError) as refusal:
            raise output.CommandError(f"{path}: {refusal}") from None
        lines = [] if as_json else _changes(client, manifest, reply)
    for warning in reply.warnings:
        output.note(f"{path}: warning: {warning}")
    if as_json:
        return output.say_json(reply)
    output.say(f"{manifest.name}: {words.applied(reply)}{' (dry run)' if dry_run else ''}")
    for line in lines:
        output.say(line)


def _changes(
    client: "Client", manifest: "AppManifest", reply: "ApplyManifestResponse"
) -> list[str]:
    verbs = dict.fromkeys(reply.created, "created") | dict.fromkeys(reply.updated, "updated")
    lines = []
    for schedule in manifest.schedules:
        if schedule.id in verbs:
            zone = schedule.timezone or ""
            preview = client.preview_schedule(schedule.cron, timezone=zone, count=_NEXT_TIMES)
            job = f"{manifest.name}/{schedule.id}"
            lines += [
                f"  {verbs[schedule.id]} {job}, calling {schedule.capability}",
                f"    {preview.description}",
                f"    next: {', '.join(tick_in_zone(tick, zone) for tick in preview.times)}",
            ]
    return lines + [f"  retired {manifest.name}/{schedule_id}" for schedule_id in reply.retired]


def schema() -> None:
    """Print the JSON Schema of manifest.json, for editors."""
    output.say_block(resources.files("dueline_cli").joinpath("manifest.schema.json").read_text())


def list_apps(server: Server, as_json: AsJson = False) -> None:
    """List the apps whose manifests have been applied."""
    with server.connect() as client:
        output.say_list(client.list_apps(), _COLUMNS, "apps", as_json=as_json)


def delete(
    server: Server,
    name: Annotated[str, argument("NAME", "The app's name.")],
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Retire an app's jobs and free its capabilities."""
    with server.connect() as client:
        retired = client.delete_app(name, reason=reason)
    if as_json:
        return output.say_json({"retired": retired})
    output.say(f"{name}: deleted, and {words.count(len(retired), 'schedule')} retired")


group = command_group("apps", "List and delete apps.", list=list_apps, delete=delete)
