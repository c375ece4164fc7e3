"""Shorthands for the tables. A reference is the text "module:attribute", which is imported on first use."""

Names = dict[str, str]


def offered_by(module: str, names: str, **renamed: str) -> Names:
    """References to the space-separated `names` of `module`. A keyword is RETURNN's name for its value."""
    own_names = {name: name for name in names.split()} | renamed
    return {name: f"{module}:{own}" for name, own in own_names.items()}


def ours(module: str, names: str, **renamed: str) -> Names:
    """The same for a module of this plugin."""
    return offered_by(f"returnn_core_compat.{module}", names, **renamed)


def pick(table: Names, names: str) -> Names:
    return {name: table[name] for name in names.split()}
