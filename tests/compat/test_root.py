"""`make-root`, and the ways in which jobs use what it writes."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from compat.sisyphus import job
from returnn_core import open_dataset
from returnn_core._cli.main import main
from support import CONFORMANCE_FILES

SCRIPT = """
import multiprocessing, sys

def write(path):
    import numpy
    from returnn.datasets.hdf import SimpleHDFWriter

    with SimpleHDFWriter(path, dim=3, ndim=1) as writer:
        writer.insert_batch(numpy.array([[2, 0]], "int32"), [2], [path])

if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    write("parent.hdf")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write, ["worker.hdf"])
    import returnn, returnn_core_compat
    returnn_core_compat.install()
    print(returnn.__file__, "torch" in sys.modules)
"""

# The form of i6_core's second serializer. The task's function runs in each rank, and `tag_with_key` in a worker.
CONFIG = f"""#!returnn/rnn.py
import os
from returnn.config import get_global_config
from returnn.datasets import init_dataset
from returnn.util.file_cache import CachedFile

def tag_with_key(seq, **_):
    from returnn.log import log
    import numpy, returnn.config

    print("in a worker", file=log.v5)
    seq.data["seq_tag"].raw_tensor = numpy.array(returnn.config.get_global_config().typed_value("my_key"))
    return seq

def probe():
    hdf = {{"class": "HDFDataset", "files": [CachedFile({str(CONFORMANCE_FILES / "dist-feat0.hdf")!r})]}}
    mapping = {{"class": "PostprocessingDataset", "map_seq": tag_with_key, "num_workers": 1}}
    dataset = init_dataset(mapping, extra_kwargs={{"dataset": hdf}})
    dataset.init_seq_order(epoch=1)
    with open(f"rank{{os.environ['RANK']}}", "w") as file:
        file.write(dataset.get_tag(0))

task, my_key = "config:probe", "from the file"
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_returnn_is_importable_from_an_appended_root_and_in_spawned_workers(root):
    Path("script.py").write_text(SCRIPT)
    assert job("script.py", root).stdout == f"{root}/returnn/__init__.py False\n"
    with open_dataset("parent.hdf,worker.hdf") as dataset:
        assert [seq.tag for seq in dataset.epoch(1)] == ["parent.hdf", "worker.hdf"]


def test_ranks_and_their_workers_start_through_rnn_py(root):
    Path("any name").write_text(CONFIG)
    launcher = ["-mtorch.distributed.run", "--standalone", "--nnodes=1", "--nproc-per-node=2", "--tee=3"]
    job(*launcher, "--local-addr=127.0.0.1", root / "rnn.py", "any name", "++my_key", "overridden")
    assert [Path(f"rank{rank}").read_text() for rank in (0, 1)] == ["overridden"] * 2


def test_horovod_alone_does_not_pass_for_a_distributed_run(root):
    Path("config.py").write_text("backend, use_horovod = 'torch', True")
    assert "each would train alone" in job(root / "rnn.py", "config.py", status=1, OMPI_COMM_WORLD_SIZE="2").stderr


def test_scripts_are_executable_and_pass_on_the_status(root):
    path = {"PATH": os.path.dirname(sys.executable)}
    result = subprocess.run([root / "tools/hdf_dump.py", "--end_seq"], env=os.environ | path, capture_output=True)
    assert (result.returncode, b"hdf-dump" in result.stderr) == (2, True)


def test_another_python_is_told_which_one_to_use(root):
    venv.create("bare", symlinks=True)
    for command in (
        [root / "rnn.py", "config.py"],
        ["-c", f"import sys; sys.path.append({str(root)!r}); import returnn"],
    ):
        assert f"or use {sys.executable}" in job("-I", *command, python="bare/bin/python", status=1).stderr


def test_a_root_is_renewed_and_other_files_in_it_stay():
    assert main(["make-root", "root"]) == 0
    Path("root/tools/mine.py").write_text("mine")
    before = contents("root")
    os.remove("root/rnn.py")
    Path("root/tools/hdf_dump.py").write_bytes(before[Path("root/tools/hdf_dump.py")].replace(b"\n", b"\r\n"))
    assert main(["make-root", "root"]) == 0
    assert contents("root") == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_text("print('a checkout')"),
        lambda path: path.write_text("import os\n" + path.read_text()),
        lambda path: (path.rename("moved"), path.symlink_to(Path("moved").absolute())),
    ],
    ids=["foreign", "edited", "link"],
)
def test_nothing_is_written_beside_a_foreign_file(spoil, capsys):
    assert main(["make-root", "root"]) == 0
    os.remove("root/rnn.py")
    spoil(Path("root/returnn/__init__.py"))
    before = contents(".")
    assert main(["make-root", "root"]) == 1
    assert "returnn/__init__.py" in capsys.readouterr().err
    assert contents(".") == before


def test_a_file_in_place_of_the_directory_is_named(capsys):
    Path("root").touch()
    assert main(["make-root", "root"]) == 1
    assert "Choose another directory" in capsys.readouterr().err
