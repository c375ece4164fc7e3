"""A hook for mkdocs: a file outside docs/ that a page links to becomes a page too, below `repository/`.

The same links then work on the site and in a checkout, and mkdocs checks them all.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
LINK_TARGET = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for page in files.documentation_pages():
        relink(page, Path(config.docs_dir, page.src_uri), files, config)
    return files


def relink(page: File, source: Path, files: Files, config: MkDocsConfig) -> None:
    """Point the links of `page`, which was read from `source`, at their places in the site."""

    def replace(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if target.is_dir():
            target /= "README.md"
        if not target.is_file():
            return link[0]  # mkdocs reports it, unless it is code that only looks like a link.
        uri = add_file(target, files, config)
        return posixpath.relpath(uri, posixpath.dirname(page.src_uri) or ".")

    page.content_string = LINK_TARGET.sub(replace, page.content_string)


def add_file(path: Path, files: Files, config: MkDocsConfig) -> str:
    """The file's place in the site, to which it is added if it is not there yet."""
    docs = Path(config.docs_dir).resolve()
    if path.is_relative_to(docs):
        return path.relative_to(docs).as_posix()
    name = path.relative_to(ROOT).as_posix()
    uri = f"repository/{name.removesuffix('.md')}.md"
    if uri in files.src_uris:
        return uri
    page = File(uri, None, config.site_dir, config.use_directory_urls)
    page.content_string = path.read_text("utf-8")
    files.append(page)
    if path.suffix == ".md":
        relink(page, path, files, config)
    else:
        language = "python" if path.suffix in (".py", ".config") else "text"
        page.content_string = f"# `{name}`\n\n````{language}\n{page.content_string}\n````\n"
    return uri
