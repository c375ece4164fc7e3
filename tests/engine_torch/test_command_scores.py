import codecs
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from engine_torch.commanding import command, report
from engine_torch.helpers import run, scores, write_config
from support import cli_error, run_cli

SCORES = """{
1: EpochData(learningRate=0.1, error={'dev_loss_ce': 2.0, 'train_loss_ce': 3.0}),
2: EpochData(learningRate=0.1, error={'dev_loss_ce': 1.0, 'train_loss_ce': 2.0}),
3: EpochData(learningRate=0.1, error={'dev_loss_ce': 1.5, 'train_loss_ce': 0.5}),
4: EpochData(learningRate=0.05, error={'dev_loss_ce': float('nan')}),
5: EpochData(learningRate=0.025, error={}),
}
"""
NEWBOB = "#!rnn.py\nprint('noise')\nlearning_rate, learning_rate_control = 0.1, 'newbob'\n"


def write(path, text=SCORES):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def test_the_table_marks_the_best_of_each_score():
    write("rates")
    assert run_cli("scores", "rates").stdout.splitlines() == [
        "rates",
        "epoch  rate  dev_loss_ce   train_loss_ce",
        "    1   0.1      2.00000         3.00000",
        "    2   0.1      1.00000*        2.00000",
        "    3   0.1      1.50000        0.500000*",
        "    4  0.05          nan               -",
        "Best dev_loss_ce: 1 in epoch 2",
    ]


def test_json_is_strict_and_keys_can_be_chosen():
    write("rates")
    (result,) = report("scores", "rates", "--key", "dev_*")["runs"]
    assert result["best"] == {"dev_loss_ce": {"epoch": 2, "value": 1.0}}
    assert [epoch["scores"] for epoch in result["epochs"]] == [{"dev_loss_ce": v} for v in (2.0, 1.0, 1.5, "nan")]


def test_a_folder_is_searched_for_its_score_file_however_that_was_saved():
    write("job/output/learning_rates")
    write("old/notes.txt", "EpochData( is what it has")
    Path("old/newbob.data").write_bytes(codecs.BOM_UTF8 + b"\r\n " + SCORES.replace("\n", " \r\n\r\n").encode())
    job, old = report("scores", "job", "old")["runs"]
    assert (job["name"], old["name"], old["file"]) == ("job", "old", "old/newbob.data")
    assert job["epochs"] == old["epochs"] and len(job["epochs"]) == 4


def test_a_training_replays_to_its_own_rates_and_its_manifests_stand_in_for_the_file():
    control = "learning_rate_control, newbob_relative_error_threshold, num_epochs = 'newbob', -0.9, 4"
    run(control)
    stored = scores()
    assert len({rate for rate, _ in stored.values()}) == 3
    Path("learning_rates").unlink()
    write_config(control)
    (result,) = report("scores", ".", "--replay", "config.py", "--verify")["runs"]
    assert {epoch["epoch"]: (epoch["learning_rate"], epoch["scores"]) for epoch in result["epochs"]} == stored


def test_replay_shows_the_rates_of_another_control():
    write("rates")
    write("config", NEWBOB)
    assert "gives the stored rates. Epoch 5 would get 0.025." in command("scores", "rates", "--replay", "config")[0]
    other = ["scores", "rates", "--replay", "config", "++learning_rate_decay", "0.1"]
    replay = report(*other)["runs"][0]["replay"]
    assert replay["rates"] == pytest.approx({"1": 0.1, "2": 0.1, "3": 0.1, "4": 0.01, "5": 0.001})
    assert "other rates in the epochs 4, 5." in command(*other, "--verify", status=1)[0]


def test_names_stay_plain_text_in_a_plot_of_several_runs():
    write("runs/_first $x^$/learning_rates", SCORES.replace("_ce", r"_$\\bad{$"))
    write("runs/<second>/learning_rates")
    command("scores", "runs/_first $x^$", "runs/<second>", "--plot", "new/plot.svg")
    texts = {"".join(node.itertext()) for node in ElementTree.parse("new/plot.svg").iterfind(".//{*}text")}
    assert {"_first $x^$", "<second>", r"$\bad{$", "ce", "learning rate", "dev", "train"} <= texts


def test_no_torch_is_needed_and_a_missing_matplotlib_gets_a_hint():
    def without(module):
        code = f"import sys; sys.modules[{module!r}] = None; from returnn_core._cli.main import main; sys.exit(main())"
        arguments = ["scores", "rates", "--replay", "config", "--plot", "plot.png"]
        return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)

    write("rates")
    write("config", NEWBOB)
    assert "returnn-core-training[plot]. Install it with: pip install" in without("matplotlib").stderr
    assert without("torch").returncode == 0
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ratess"], "Did you mean rates?"),
        (["code"], "code, line 1: expected"),
        (["empty"], "has no score file"),
        (["two"], "several score files"),
        (["rates", "--key", "dev_los_ce"], "Did you mean 'dev_loss_ce'?"),
        (["rates", "--plot", "rates"], "End the name in .png"),
        (["rates", "--plot", "rates/plot.png"], "Cannot write rates/plot.png"),
        (["rates", "--replay", "config", "++learning_rate_control", "newbobb"], "Did you mean 'newbob'?"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    for name in ("rates", "two/a", "two/b"):
        write(name)
    write("code", "{1: __import__('os').remove('rates')}")
    write("config", NEWBOB)
    Path("empty").mkdir()
    assert message in command("scores", *arguments, status=1)[1]
    assert Path("rates").read_text() == SCORES


def test_a_run_without_scores_is_no_error_until_it_is_plotted():
    write("rates", "{1: EpochData(learningRate=0.1, error={})}")
    shutil.copy("rates", "same")
    assert command("scores", "rates", "same")[0].count("No epoch has a score yet.") == 2
    assert "nothing to plot" in cli_error("scores", "rates", "--plot", "plot.png")
