import re

from pretend_cuda import run_python
from support import ROOT


def test_the_tests_that_need_one_gpu_pass_on_the_stand_in(tmp_path):
    files = [path for path in sorted((ROOT / "tests").rglob("test_*.py")) if "mark.cuda" in path.read_text()]
    files = [path for path in files if path.parent.name != "pretend_cuda"]
    without_nccl = "not test_gpus_give_the_scores_of_cpus"
    options = ["-q", "-m", "cuda", "-k", without_nccl, "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"]
    summary = run_python("-m", "pytest", *options, *files, cwd=ROOT).splitlines()[-1]
    assert int(re.search(r"(\d+) passed", summary)[1]) > 250, summary
