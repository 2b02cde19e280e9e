"""Reads a host's folder of apps."""

import json
import os
from pathlib import Path

from dueline import AppManifest, ManifestError, load_manifest

MANIFEST = "manifest.json"


def manifests_in(root: Path) -> dict[str, bytes]:
    """Each app's manifest as it is on disk, to notice changes by. Raises OSError for the root."""
    found = {}
    for name in sorted(os.listdir(root)):
        path = root / name / MANIFEST
        try:
            if not name.startswith(".") and path.is_file():
                found[name] = path.read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            # Unreadable is not gone: loading it will report the cause.
            found[name] = str(error).encode(errors="replace")
    return found


def load_app(folder: Path) -> AppManifest:
    """Raises ManifestError."""
    manifest = load_manifest(folder / MANIFEST)
    if manifest.name != folder.name:
        fault = f"name: is {manifest.name!r}, but must be that of its folder, {folder.name!r}"
        raise ManifestError(str(folder / MANIFEST), [fault])
    return manifest


def salvage(name: str, content: bytes) -> AppManifest | None:
    """How to start an app, from a manifest whose faults lie elsewhere."""
    try:
        document = json.loads(content)
        entrypoint, auto_start = document["entrypoint"], document.get("auto_start")
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    if not (isinstance(entrypoint, str) and isinstance(auto_start, bool | str | None)):
        return None
    return AppManifest(name, entrypoint=entrypoint, auto_start=auto_start)
