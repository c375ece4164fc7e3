"""Whatever a release has made public is still there, and can still be called as it was."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def parse(signature):
    """The names that go by position and by keyword, and the defaults as text."""
    arguments = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    keywords = [argument.arg for argument in arguments.args + arguments.kwonlyargs]
    defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
    defaults |= dict(zip((argument.arg for argument in arguments.kwonlyargs), arguments.kw_defaults, strict=True))
    defaults = {name: ast.unparse(default) for name, default in defaults.items() if default is not None}
    return positional, keywords, defaults, arguments


def breaks(released, current):
    """The ways in which a call that fits the signature `released` could fail, or change, under `current`."""
    if not released or released == current:
        return
    if not current:
        yield "cannot be called"
        return
    old_positional, old_keywords, old_defaults, old = parse(released)
    positional, keywords, defaults, new = parse(current)
    if positional[: len(old_positional)] != old_positional and not new.vararg:
        yield "takes other arguments by position"
    if (old.vararg and not new.vararg) or (old.kwarg and not new.kwarg):
        yield "takes no further arguments"
    for name in old_keywords:
        if name not in keywords and not new.kwarg:
            yield f"lacks {name}"
    for name in dict.fromkeys(positional + keywords):
        was_required = name in old_positional + old_keywords and name not in old_defaults
        if name not in defaults and not was_required:
            yield f"needs {name}"
        elif name in old_defaults and old_defaults[name] != defaults[name]:
            yield f"has another default for {name}"


@pytest.mark.parametrize(
    ("current", "expected"),
    [
        ("(a, b=1, c=2, *, d=None, e=3)", []),
        ("(b=1, a=0, *, d=None)", ["takes other arguments by position"]),
        ("(a, b=1)", ["lacks d"]),
        ("(a, b, *, d=None, e)", ["needs b", "needs e"]),
        ("(a, b=2, *, d=None)", ["has another default for b"]),
    ],
)
def test_the_comparison_finds_breaks(current, expected):
    assert list(breaks("(a, b=1, *, d=None)", current)) == expected


def test_no_released_name_argument_hook_key_or_flag_is_gone():
    released = {}
    for line in (HERE / "interface.txt").read_text("utf-8").splitlines():
        name, bracket, rest = line.partition("(")
        released[name] = bracket + rest
    aliases = sorted({name.partition(":")[0] for name in released if name.startswith(("returnn.", "returnn:"))})
    # In a process of its own, as the alias changes the names of modules.
    code = f"import interface, json; print(json.dumps(interface.interface({aliases})))"
    current = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=HERE))
    faults = [f"{name} is gone" for name in released if name not in current]
    for name in released.keys() & current.keys():
        faults += [f"{name} {fault}" for fault in breaks(released[name], current[name])]
    assert not faults, "\n".join(sorted(faults))
