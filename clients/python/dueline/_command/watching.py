"""Notices edits to Python source, and to some named files."""

import contextlib
import importlib.util
import logging
import os
from collections.abc import Collection, Generator, Iterable, Iterator
from pathlib import Path

from dueline._errors import DuelineError

_QUIET_MS = 100
# A database in a watched folder may never be quiet, so changes are gathered for at most this long.
_LONGEST_BATCH_MS = 400
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


def edits(modules: Iterable[str], files: Collection[Path] = ()) -> Generator[set[Path], None, None]:
    """Yields the files that have changed, or several times a second an empty set.

    It covers the `.py` files below this folder and in the modules' packages, and `files`, which
    are absolute. No edit after its first yield is missed.
    """
    try:
        import watchfiles
    except ImportError:
        raise DuelineError('--reload needs watchfiles; install "dueline-client[reload]"') from None

    # It would log each change of any file, and a log file is one.
    logging.getLogger("watchfiles.main").setLevel(logging.WARNING)
    sources = [path.resolve() for name in modules for path in _source_of(name)]
    roots = [Path.cwd(), *filter(Path.is_dir, sources)]
    named = {*files, *filter(Path.is_file, sources)}
    changed: set[Path] = set()
    added: set[Path] = set()
    while True:
        # Folders are named one by one, as a recursive watch would also cover every environment.
        folders = _source_folders(roots)
        watched = folders | set(filter(Path.is_dir, (file.parent for file in named)))
        batches = watchfiles.watch(
            *watched,
            watch_filter=None,
            recursive=False,
            debounce=_LONGEST_BATCH_MS,
            rust_timeout=_QUIET_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with contextlib.closing(batches), _watch_errors():
            for batch in batches:
                # A new folder may have been filled before its watch was set.
                changed.update(
                    file for each in _source_folders(added) for file in each.glob("*.py")
                )
                paths = {Path(path) for _, path in batch}
                changed |= {p for p in paths if p in named or (p.parent in folders and _is_code(p))}
                new = {Path(path) for change, path in batch if change == watchfiles.Change.added}
                added = {p for p in new if p.parent in folders and _may_hold_source(p)}
                if added:
                    break
                yield changed
                changed = set()


@contextlib.contextmanager
def _watch_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # A folder was deleted before its watch was set, so the caller lists them again.
    except (OSError, RuntimeError) as error:
        remedy = "set WATCHFILES_FORCE_POLLING=1"
        raise DuelineError(f"cannot watch for edits: {error}; {remedy}") from None


def _source_of(module: str) -> list[Path]:
    """The folders or the file of its top package, which is not imported."""
    spec = None
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(module.partition(".")[0])
    if spec is None:
        return []
    return [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""] if each]


def _source_folders(roots: Iterable[Path]) -> set[Path]:
    found = set()
    for root in roots:
        for folder, subfolders, _ in os.walk(root):
            found.add(Path(folder))
            subfolders[:] = [name for name in subfolders if _may_hold_source(Path(folder, name))]
    return found


def _may_hold_source(path: Path) -> bool:
    is_skipped = path.name.startswith(".") or path.name in _SKIPPED_FOLDERS
    return not is_skipped and os.path.isdir(path) and not os.path.exists(path / "pyvenv.cfg")


def _is_code(path: Path) -> bool:
    # An editor's lock file may be named like `.#tasks.py`.
    return path.suffix == ".py" and not path.name.startswith(".")
