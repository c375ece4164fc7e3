"""Each `returnn.*` module that we offer, and where its names really live.

Each area has two tables. `DEFINED` lists a name under the module in which RETURNN defines it, which job hashes and
serializers see as its `__module__`. `IMPORTED` lists the further paths to it, and the names that keep their identity.
"""

from returnn_core_compat.names import datasets, frontend, general, pytorch
from returnn_core_compat.names.references import Names

_AREAS = (general, datasets, frontend, pytorch)

DEFINED: dict[str, Names] = {module: names for area in _AREAS for module, names in area.DEFINED.items()}
_IMPORTED: dict[str, Names] = {module: names for area in _AREAS for module, names in area.IMPORTED.items()}
MODULES: dict[str, Names] = {
    module: DEFINED.get(module, {}) | _IMPORTED.get(module, {}) for module in DEFINED | _IMPORTED
}

# These also have all names and submodules of one of our packages.
PACKAGES = {
    "returnn.frontend": "returnn_core_frontend",
    "returnn.torch.frontend.bridge": "returnn_core_frontend.bridge",
}

# The layout of RETURNN before 2020.
OLD_MODULES = {
    "returnn.CachedDataset2": "returnn.datasets.cached2",
    "returnn.Config": "returnn.config",
    "returnn.Dataset": "returnn.datasets.basic",
    "returnn.Debug": "returnn.util.debug",
    "returnn.GeneratingDataset": "returnn.datasets.generating",
    "returnn.HDFDataset": "returnn.datasets.hdf",
    "returnn.LmDataset": "returnn.datasets.lm",
    "returnn.Log": "returnn.log",
    "returnn.MetaDataset": "returnn.datasets.meta",
    "returnn.SprintCache": "returnn.sprint.cache",
    "returnn.SprintDataset": "returnn.datasets.sprint",
    "returnn.Util": "returnn.util.basic",
    "returnn.better_exchook": "returnn.util.better_exchook",
    "returnn.rnn": "returnn.__main__",
}

# Their values change, so reads and assignments go through to the module that holds them.
VARIABLES = {"returnn.__main__.config", "returnn.torch.context._run_ctx"}

_NO_ENGINE = (
    "Engines are plugins here, so that class cannot be used or subclassed. "
    "Move the logic into train_step, an optimizer class or an observer, or write an engine plugin."
)
REFUSED = {
    "returnn.__main__.engine": _NO_ENGINE,
    "returnn.torch.engine.Engine": _NO_ENGINE,
    "returnn.torch.updater.Updater": _NO_ENGINE,
}
