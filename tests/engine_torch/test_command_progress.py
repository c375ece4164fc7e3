import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
import soundfile

from engine_torch.commanding import command
from engine_torch.helpers import write_config
from support import CONFORMANCE_FILES

EAGER = "import returnn_core._progress as p; p._REDRAW_SECONDS = p._LINE_SECONDS = 0"
PROGRAM = f"{EAGER}; import sys; from returnn_core._cli.main import main; sys.exit(main())"


def on_terminal(*arguments, columns=100, program=PROGRAM, term="xterm"):
    """All that a real process sends to a pseudo-terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", columns and 24, columns, 0, 0))
    env = os.environ | {"TERM": term, "PYTHONUTF8": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdout=theirs, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # How Linux says that the other side has closed.
            while block := os.read(ours, 1 << 16):
                output += block
    os.close(ours)
    assert process.returncode == 0, output.decode()
    return output.decode()


def screen(output):
    """The lines that are left once each carriage return has let later text overwrite earlier."""
    lines = []
    for line in output.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return lines


def test_a_terminal_gets_bars_that_leave_no_trace_and_the_log_file_gets_lines():
    write_config("log, num_epochs, save_interval_steps = 'run.log', 1, 2")
    output = on_terminal("run", "config.py")
    assert re.search(r"Epoch 1, train:  50%\|█+.? *\| \d\d:\d\d left, +[\d.]+ steps/s, ce [\d.]+, lr 0.05", output)
    assert re.search(r"Epoch 1, dev: 100%\|█+\| 00:00 left, +[\d.]+ steps/s, ce [\d.]+", output)
    assert "Saved models/epoch.001.step2.partial" in screen(output)
    assert not [line for line in screen(output) if "steps/s" in line]
    logged = Path("run.log").read_text()
    assert "Epoch 1, train: 2 steps, " in logged and "|" not in logged


@pytest.mark.parametrize(
    ("part", "progress_lines", "step_lines"),
    [("", 4, 0), ("log_verbosity = 5", 0, 4), ("log_batch_size = True", 0, 4), ("log_verbosity = 2", 0, 0)],
)
def test_a_file_gets_one_kind_of_plain_line(part, progress_lines, step_lines):
    each_step = "import returnn_core_training.observers.log as steps; steps._PROGRESS_SECONDS = 0"
    write_config(EAGER, each_step, "num_epochs = 1", part)
    out, err = command("run", "config.py")
    line = r"^Epoch 1, train: \d steps, [\d,.]+ steps/s, \d+% done, \d:\d\d:\d\d left, ce [\d.]+, lr 0.05$"
    assert len(re.findall(line, out, re.M)) == progress_lines
    assert out.count("Epoch 1, train, step ") == step_lines
    assert not err


def test_forwarding_a_stream_of_unknown_size_and_a_deep_check_show_progress():
    forward = """
    task, forward_step, forward_callback = "forward", lambda **_: None, ForwardCallback
    allow_random_model_init = True
    stream = lambda seqs, **_: (seq for seq in list(seqs))
    forward_data = {"class": "PostprocessingDataset", "dataset": dev, "map_seq_stream": stream}
    """
    write_config(EAGER, forward)
    assert re.search(r"^Epoch 1, forward_data: 2 steps, [\d,.]+ steps/s", command("run", "config.py")[0], re.M)
    assert "Reading forward_data, epoch 1: 5 seqs, " in command("check", "config.py", "--deep")[1]


def test_copying_and_converting_show_bars_on_a_terminal_and_lines_in_a_pipe():
    dataset = {"class": "HDFDataset", "files": "FILES"}
    source = f"[CachedFile({str(CONFORMANCE_FILES / 'feat.hdf')!r})]"
    Path("data.py").write_text(f"from returnn_core import CachedFile\ntrain = {dataset}".replace("'FILES'", source))
    output = on_terminal("hdf-dump", "data.py", "out.hdf", "++file_cache_opts", "{'cache_directory': 'cache'}")
    assert re.search(r"Copying feat.hdf: 100%\|█+\| 00:00 left, [\d.]+[kMG]?B/s", output)
    assert re.search(r"Storing: +\d+%\|", output)

    soundfile.write("a.wav", np.zeros(800), 8000)
    Path("texts.csv").write_text("file,text\na.wav,hello\n")
    segment = '<segment name="s" start="0" end="0.1"><orth>hello</orth></segment>'
    Path("c.xml").write_text(f'<corpus name="c"><recording name="r" audio="a.wav">{segment}</recording></corpus>')
    for arguments in (["make-archive", ".", "texts.csv"], ["bliss-to-ogg-zip", "c.xml"]):
        words = [sys.executable, "-c", PROGRAM, *arguments, "--output", "out.zip", "--force"]
        errors = subprocess.run(words, capture_output=True, check=True).stderr
        assert re.fullmatch(rb"Packing: 1 seqs, [\d,.]+ seqs/s, 100% done, 0:00:00 left\n", errors)


def test_odd_terminals():
    program = f"{EAGER}\nwith p.Progress('Job', None, 'things') as job:\n    p.log.setLevel(20); job.advance(3)"
    assert "Job: 3 things in 00:0" in on_terminal(program=program, columns=0)
    assert max(map(len, on_terminal(program=program, columns=20).split("\r"))) <= 20
    assert "\r" not in on_terminal(program=program, term="dumb").replace("\r\n", "\n")
