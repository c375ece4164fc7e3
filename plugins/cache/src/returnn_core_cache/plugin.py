"""What this distribution offers."""

from returnn_core.hookspecs import Command, hookimpl


@hookimpl
def offer_caches() -> dict[str, str]:
    return {"FileCache": "returnn_core_cache.file_cache:get_instance"}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {"cache": Command("returnn_core_cache.command:main", "show or clean the file cache")}


@hookimpl
def offer_config_keys() -> list[str]:
    return ["file_cache_opts"]
