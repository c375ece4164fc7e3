"""Against i6_core's own cache writer, reader and dump job. Its code runs in other processes."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

from datasets_rasr.helpers import FILES, cache_spec, read_all
from datasets_rasr.trainers import SEGMENTS, TRAINER, write_corpus
from returnn_core_datasets_rasr import Archive, ArchiveWriter, decode_alignment, split_emissions
from support import checkouts, run_cli

FRAMES = {f"c/r/{n}": np.random.default_rng(n).normal(size=(n, 4)).astype(np.float32).tolist() for n in (3, 1, 50)}

DUMP_JOB = """
from sisyphus import gs, tk
from i6_core import rasr
from i6_core.returnn.hdf import ReturnnRasrDumpHDFJob

crp = rasr.CommonRasrParameters()
crp.nn_trainer_exe = tk.Path(os.path.abspath("nn-trainer"))
crp.corpus_config = rasr.RasrConfig()
crp.corpus_config.file = os.path.abspath("corpus.json")
crp.lexicon_config = rasr.RasrConfig()
crp.acoustic_model_config = rasr.RasrConfig()
crp.log_config = rasr.RasrConfig()
crp.log_post_config = rasr.RasrConfig()
flow = rasr.FlowNetwork()
flow.add_output("features")
flow.link(flow.add_node("generic-cache", "cache", {"path": "features.cache"}), "network:features")
job = ReturnnRasrDumpHDFJob(
    crp, flow, tk.Path("/alignment.bundle"), 5,
    returnn_python_exe=tk.Path(sys.executable), returnn_root=tk.Path(os.path.abspath("root")),
)
os.makedirs(os.path.dirname(job.out_hdf.get_path()))
gs.TMP_PREFIX = os.path.abspath("tmp_")
job.create_files()
job.write_config()  # The job's own task list lacks this one.
job.run()
print(json.dumps(job.out_hdf.get_path()))
"""


def in_i6_core(folder, script):
    """The JSON value that the script prints last."""
    sources = checkouts("i6_core", "sisyphus")
    path = os.pathsep.join([str(sources), str(sources / "sisyphus"), os.environ.get("PYTHONPATH", "")])
    command = [sys.executable, "-B", "-c", "import json, os, sys\n" + script]
    result = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    last_line = result.stderr.strip().rpartition("\n")[2]
    if last_line.startswith("ModuleNotFoundError") and "returnn" not in last_line:
        pytest.skip(f"needs the libraries of i6_core and Sisyphus: {last_line}")
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def times_of(frames):
    return [[t / 100, t / 100 + 0.025] for t in range(len(frames))]


def test_we_read_what_its_writer_wrote(tmp_path):
    script = f"""
import numpy
from i6_core.lib.rasr_cache import FileArchive
archive = FileArchive("a.cache", must_exists=False)
for name, frames, times in {[(name, frames, times_of(frames)) for name, frames in FRAMES.items()]}:
    archive.addFeatureCache(name, numpy.array(frames), times)
archive.finalize()
print("null")
"""
    in_i6_core(tmp_path, script)
    assert list(read_all(cache_spec(tmp_path / "a.cache")).items()) == list(FRAMES.items())


def test_its_reader_reads_what_we_wrote(tmp_path):
    with ArchiveWriter(tmp_path / "a.cache") as writer:
        for name, frames in FRAMES.items():
            writer.add_features(name, frames, times_of(frames))
    script = f"""
from i6_core.lib.rasr_cache import FileArchive
archive = FileArchive("a.cache")
print(json.dumps({{name: archive.read(name, "feat") for name in {list(FRAMES)}}}, default=lambda a: a.tolist()))
"""
    assert in_i6_core(tmp_path, script) == {name: [times_of(frames), frames] for name, frames in FRAMES.items()}


@pytest.mark.parametrize("file", ["align.cache", "align-named-gz.cache", "align-long.cache"])
def test_its_reader_gives_the_same_alignments(tmp_path, file):
    archive = Archive(FILES / file)
    ours = {}
    for name, entry in archive.entries().items():
        if not name.endswith(".attribs"):
            times, emissions, weights, _ = archive.read(entry, decode_alignment)
            ours[name] = np.stack([times, *split_emissions(emissions), weights], axis=1).tolist()
    script = f"""
from i6_core.lib.rasr_cache import FileArchive
archive = FileArchive({str(FILES / file)!r})
archive.setAllophones({str(FILES / "allophones")!r})
print(json.dumps({{name: archive.read(name, "align") for name in {list(ours)}}}))
"""
    assert in_i6_core(tmp_path, script) == ours


def test_the_dump_job_on_our_root(tmp_path):
    checkouts("i6_core", "sisyphus")
    run_cli("make-root", tmp_path / "root")
    write_corpus(tmp_path)
    (tmp_path / "nn-trainer").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, str(TRAINER)])} "$@"\n')
    (tmp_path / "nn-trainer").chmod(0o755)
    dumped = {"class": "HDFDataset", "files": [tmp_path / in_i6_core(tmp_path, DUMP_JOB)]}
    assert read_all(dumped) == {segment["name"]: segment["features"] for segment in SEGMENTS}
    assert read_all(dumped, "classes") == {segment["name"]: segment["alignment"] for segment in SEGMENTS}
