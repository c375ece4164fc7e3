"""`returnn-core new-plugin`: a small dataset plugin to start from."""

import importlib.util
import keyword
import re
import shlex
import sys
import unicodedata
from importlib import metadata, resources
from pathlib import Path
from string import Template

from returnn_core._cli.arguments import command_parser
from returnn_core._errors import UserError
from returnn_core._plugins.install_hints import KNOWN_MODULES

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "init.py": "src/$package/__init__.py",
    "plugin.py": "src/$package/plugin.py",
    "source.py": "src/$package/source.py",
    "test_source.py": "tests/test_$package.py",
}


def main(arguments: list[str]) -> int:
    parser = command_parser("new-plugin", "Write an installable dataset plugin, with tests.", "my-corpus")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder; it names the plugin")
    folder = parser.parse_args(arguments).folder
    names = _names(folder.resolve().name)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Choose another name.")
    templates = resources.files("returnn_core._cli") / "plugin_template"
    try:
        for template, target in _FILES.items():
            path = folder / Template(target).substitute(names)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template((templates / f"{template}.in").read_text("utf-8")).substitute(names), "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}. Choose another folder.") from None
    quoted = shlex.quote(str(folder.resolve()))
    print(f"Wrote {names['distribution']}, which offers the dataset class {names['dataset']}. Next:")
    print(f"  pip install -e {quoted} pytest\n  pytest {quoted}")
    return 0


def _names(folder_name: str) -> dict[str, str]:
    plain = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode()
    words = re.findall(r"[a-z0-9]+", plain.lower())
    if not words or not words[0][0].isalpha():
        raise UserError(f"Cannot name a plugin {folder_name!r}. Start the name with a Latin letter, as in my-corpus.")
    package = "_".join(words)
    stem = "".join(word.capitalize() for word in words).removeprefix("ReturnnCore").removesuffix("Dataset")
    if _is_taken(package) or not stem[:1].isalpha():
        raise UserError(f"The name {folder_name!r} is taken. Choose another, such as my-{'-'.join(words)}.")
    return {"distribution": "-".join(words), "package": package, "dataset": f"{stem}Dataset"}


def _is_taken(package: str) -> bool:
    ours = {"returnn_core", "numpy", "pytest", "torch", *KNOWN_MODULES}
    if package in ours or package in sys.stdlib_module_names or keyword.iskeyword(package):
        return True
    # Installing the plugin would replace that library. An earlier install of the plugin itself may be replaced.
    installed = importlib.util.find_spec(package)
    is_plugin = metadata.entry_points(group="returnn_core", value=f"{package}.plugin")
    return bool(installed and installed.origin and not is_plugin)
