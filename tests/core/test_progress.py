import re

import pytest

from engine_torch.test_command_progress import EAGER, on_terminal


@pytest.mark.parametrize(("columns", "values"), [(100, ["0.09183", "0.003"]), (70, ["0.09183"]), (60, [])])
def test_the_bar_shows_a_value_whole_or_not_at_all(columns, values):
    program = f"""{EAGER}
p.log.setLevel(20)
with p.Progress("Job", 2, "steps", lambda: "ctc 0.09183, lr 0.003") as job:
    job._started -= 1
    job.advance()
"""
    assert re.findall(r"(?:ctc|lr) ([\d.]*)", on_terminal(program=program, columns=columns)) == values
