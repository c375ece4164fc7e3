import subprocess
import sys
import textwrap

from support import run_cli


def run_script(code, cwd):
    source = "import sys, returnn_core_compat\n" + textwrap.dedent(code)
    result = subprocess.run([sys.executable, "-c", source], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def other_returnn(folder):
    (folder / "returnn").mkdir()
    (folder / "returnn" / "__init__.py").write_text("REAL = True\n")
    (folder / "returnn" / "pretrain.py").write_text("")


def test_every_spelling_gives_the_same_object_without_torch(tmp_path):
    code = """
        returnn_core_compat.install()
        import pickle, returnn_core, returnn.frontend as rf, returnn.tensor
        from returnn.tensor.dim import Dim, batch_dim
        from returnn.tensor.tensor_dict import TensorDict
        from returnn.forward_iface import ForwardCallbackIface
        print(Dim is rf.Dim is returnn.tensor.Dim is returnn_core.Dim, TensorDict is returnn_core.TensorDict)
        print(pickle.loads(b"creturnn.tensor.dim\\nbatch_dim\\n.") is batch_dim, "torch" in sys.modules)
    """
    assert run_script(code, tmp_path).split() == ["True", "True", "True", "False"]


def test_names_that_we_lack_say_so_even_beside_a_real_returnn(tmp_path):
    other_returnn(tmp_path)
    code = """
        returnn_core_compat.install()
        for statement in ("import returnn.pretrain", "from returnn.tensor import Nope", "from returnn import REAL"):
            try:
                exec(statement)
            except ImportError as error:
                print(error)
    """
    lines = run_script(code, tmp_path).splitlines()
    assert [line.split(". ")[0] for line in lines] == [
        f"returnn-core does not offer returnn.{name}" for name in ("pretrain", "tensor.Nope", "REAL")
    ]


def test_install_refuses_once_the_real_returnn_is_loaded(tmp_path):
    other_returnn(tmp_path)
    code = """
        import returnn, returnn_core
        try:
            returnn_core_compat.install()
        except returnn_core.UserError as error:
            print(error)
    """
    assert "already imported" in run_script(code, tmp_path)


def test_run_wins_over_a_checkout_that_the_config_puts_on_the_path(tmp_path):
    other_returnn(tmp_path)
    (tmp_path / "returnn.config").write_text(
        f"#!rnn.py\nimport sys\nsys.path.insert(0, {str(tmp_path)!r})\n"
        "from returnn.tensor import Dim\nprint(Dim.__init__.__module__)\ntask = 'nop'\n"
    )
    assert run_cli("run", "returnn.config", cwd=tmp_path).stdout.startswith("returnn_core.")


def test_a_scripts_spawned_workers_get_the_alias_even_beside_a_real_returnn(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    other_returnn(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    (tmp_path / "recipe.py").write_text("from returnn.tensor import Dim\ndef job(size): return Dim(size)")
    code = """
        returnn_core_compat.install()
        import concurrent.futures, multiprocessing, os, recipe, returnn
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            dim = pool.submit(recipe.job, 3).result()
        print(type(dim) is recipe.Dim, dim.dimension, os.path.isfile(returnn.__file__))
    """
    assert run_script(code, tmp_path).split() == ["True", "3", "True"]
