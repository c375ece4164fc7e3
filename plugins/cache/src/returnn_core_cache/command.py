"""`returnn-core cache status|clean`."""

import argparse
import datetime
import json
import shutil
import sys
from contextlib import redirect_stdout
from typing import Any

from returnn_core import UserError
from returnn_core.kit import check_options, command_parser, load_config
from returnn_core_cache.locks import LockFile
from returnn_core_cache.settings import Settings, config_options, environment_options, format_size
from returnn_core_cache.store import Entry, Store
from returnn_core_cache.upkeep import Upkeep

# By whether the copy is whole, and whether a process holds it.
_STATES = {(True, True): "in use", (True, False): "unused", (False, True): "copying", (False, False): "invalid"}


def main(arguments: list[str]) -> int:
    parser = command_parser("cache", "Show or clean the file cache. Files in use always stay.", "status config.py")
    parser.add_argument("action", choices=["status", "clean"], help="list the copies, or remove those past the limits")
    parser.add_argument("config", nargs="*", help="config files whose file_cache_opts apply")
    parser.add_argument("--directory", help="the cache_directory, in place of the configured one")
    parser.add_argument("--all", action="store_true", help="with clean: remove every copy that is not in use")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_intermixed_args(arguments)
    if options.all and options.action != "clean":
        parser.error("--all goes with clean")
    settings = _settings(options)
    store = Store(settings.cache_directory)
    try:
        report = _status(store, settings) if options.action == "status" else _clean(store, settings, options.all)
    except OSError as error:
        raise UserError(f"Cannot use the cache in {settings.cache_directory}: {error}. Check that path.") from None
    print(json.dumps(report, indent=2) if options.json else _as_text(report))
    return 0


def _settings(arguments: argparse.Namespace) -> Settings:
    with redirect_stdout(sys.stderr):  # What a config prints is not part of the report.
        options = config_options(load_config(arguments.config)) if arguments.config else {}
    options |= environment_options()
    if arguments.directory:
        options["cache_directory"] = arguments.directory.replace("$", "$$")
    check_options(Settings, options, "The file cache")
    return Settings(**options)


def _status(store: Store, settings: Settings) -> dict[str, Any]:
    files, free = [], None
    if store.check():
        free = shutil.disk_usage(store.root).free
        with store.open_locks() as locks:
            files = [_describe(entry, locks) for entry in sorted(store.entries(), key=Entry.last_use)]
    return {
        "directory": settings.cache_directory,
        "size": sum(file["size"] for file in files),
        "max_size": settings.max_size,
        "disk_free": free,
        "files": files,
    }


def _describe(entry: Entry, locks: LockFile) -> dict[str, Any]:
    info, held = entry.info(), locks.is_held_elsewhere(entry.use_byte)
    last_use = datetime.datetime.fromtimestamp(entry.last_use()).astimezone().isoformat(timespec="seconds")
    return {
        "source": info and info["source"],
        "path": entry.path("data", info["name"]) if info else entry.path(),
        "size": entry.size,
        "last_use": info and last_use,
        "state": _STATES[bool(info), held],
    }


def _clean(store: Store, settings: Settings, everything: bool) -> dict[str, Any]:
    removed = freed = 0
    if store.check():
        upkeep = Upkeep(store, settings)
        results = [upkeep.evict(e for e in store.entries() if everything or not e.info())]
        results.append(upkeep.tidy(force=True))
        removed, freed = sum(result.removed for result in results), sum(result.freed for result in results)
    return {**_status(store, settings), "removed": removed, "freed": freed}


def _as_text(report: dict[str, Any]) -> str:
    if "removed" in report:
        lines = [f"Removed {report['removed']} files, {format_size(report['freed'])}."]
    else:
        lines = [
            f"{file['state']:<8} {format_size(file['size']):>9}  {(file['last_use'] or '')[:19]:<19}  "
            f"{file['source'] or file['path']}"
            for file in report["files"]
        ]
    limit = f" of at most {format_size(report['max_size'])}" if report["max_size"] else ""
    free = "" if report["disk_free"] is None else f"; the disk has {format_size(report['disk_free'])} free"
    total = f"{report['directory']}: {len(report['files'])} files, {format_size(report['size'])}{limit}{free}."
    return "\n".join([*lines, total])
