import gzip

import pytest


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Writes a file, gzipped if its name says so, and gives its path."""
    folder = tmp_path_factory.mktemp("text")

    def write(name, content):
        content = content.encode() if isinstance(content, str) else content
        (folder / name).write_bytes(gzip.compress(content, 1) if name.endswith(".gz") else content)
        return str(folder / name)

    return write
