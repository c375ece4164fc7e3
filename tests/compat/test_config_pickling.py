import subprocess
import sys

SPAWNING = """
import multiprocessing, pickle
from returnn_core import get_global_config
from returnn_core.kit import load_config
from returnn_core_compat import install

def child(config, by_reference):
    print(get_global_config() is config, config.typed_value("scale")(5), pickle.loads(by_reference)(1))

if __name__ == "__main__":
    install()
    config = load_config(["a.py"])
    multiprocessing.get_context("spawn").Process(target=child, args=(config, pickle.dumps(config.module.scale))).start()
"""


def test_a_config_reaches_a_spawned_process_with_its_functions(tmp_path):
    text = "import math\nfactor = 3\ndef scale(x): return math.floor(factor * x) + config.int('factor', 0)"
    (tmp_path / "a.py").write_text(text)
    (tmp_path / "script.py").write_text(SPAWNING)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"True 18 6\n"
