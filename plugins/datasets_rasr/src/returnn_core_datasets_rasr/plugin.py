"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core import hookimpl
from returnn_core.hookspecs import Rewriter


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "ExternSprintDataset": "returnn_core_datasets_rasr.extern.dataset:ExternSprintDataset",
        "SprintCacheDataset": "returnn_core_datasets_rasr.cache_dataset:SprintCacheDataset",
    }


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    # Just before `CachedFile` markers are resolved.
    return {"cached_bundles": Rewriter("returnn_core_datasets_rasr.cached_bundles:expand_cached_bundles", order=90)}
