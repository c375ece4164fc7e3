"""LhotseDataset: manifests of cuts, of recordings and supervisions, and Shar folders."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import CachedFile, Stream, UserError, Vocabulary
from returnn_core.kit import FilePath, log
from returnn_core_datasets_audio import expand_paths
from returnn_core_datasets_corpora.caching import is_marked_local, source_of
from returnn_core_datasets_corpora.json_lines import first_entry
from returnn_core_datasets_corpora.lhotse import shar
from returnn_core_datasets_corpora.lhotse.manifests import Cuts, Manifest, Recordings, Supervisions, index_recordings
from returnn_core_datasets_corpora.lhotse.storage import Storage
from returnn_core_datasets_corpora.parts import PartedSource


class LhotseDataset(PartedSource):
    """A sequence for each cut or supervision. docs/corpora.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        stored_features: bool = True,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        names = [name for item in expand_paths(path) for name in _files_of(item)]
        reads_features = stored_features and audio is None
        manifests = self._open(names, Storage(self.watch) if reads_features else None)
        cuts = [manifest for manifest in manifests if isinstance(manifest, Cuts)]
        self.join(manifests, [manifest.tar for manifest in cuts if manifest.tar])
        if targets is not None:
            _require_texts(manifests)
        dims = [manifest.feature_dim for manifest in cuts if manifest.feature_dim]
        if dims and len(cuts) < len(manifests):
            raise UserError("path has cuts with stored features, and manifests without. Set stored_features=False.")
        if dims:
            self.streams["data"] = Stream("float32", dims[:1])

    @staticmethod
    def path_for_cache(items: list[Any], spec: Mapping[str, Any]) -> list[Any]:
        """A marked shard of Shar, or a folder of them, brings along the tars that will be read."""
        field = _field(reads_audio=spec.get("audio") is not None)
        listed = set(map(source_of, items))
        chosen = []
        for item in items:
            if not is_marked_local(item):
                chosen.append(item)
                continue
            for name in _files_of(source_of(item)):
                chosen.append(CachedFile(name) if os.path.isdir(source_of(item)) else item)
                tar = shar.tar_beside(name, field)
                if shar.is_shard(name) and os.path.exists(tar) and tar not in listed:
                    chosen.append(CachedFile(tar))
        return chosen

    def _open(self, names: list[str], storage: Storage | None) -> list[Manifest]:
        listed_tars = [name for name in names if name.endswith(".tar")]
        names = [name for name in names if not name.endswith(".tar")]
        if not names:
            raise UserError("path names only tars. Name their folder, or add their cuts.NUMBER.jsonl.gz.")
        kinds = {name: _kind(name) for name in names}
        recordings = {name: Recordings(name, self) for name in names if kinds[name] is Recordings}
        has_supervisions = Supervisions in kinds.values()
        index = index_recordings(list(recordings.values())) if has_supervisions else {}
        manifests: list[Manifest] = []
        for name, tar in zip(names, shar.pair_tars(names, listed_tars, _field(self.reads_audio)), strict=True):
            if kinds[name] is Cuts:
                manifests.append(Cuts(name, self, storage, tar))
            elif kinds[name] is Supervisions:
                manifests.append(Supervisions(name, self, index))
            elif not has_supervisions:
                manifests.append(recordings[name])
        return manifests


def _require_texts(manifests: list[Manifest]) -> None:
    if not any(manifest.with_text for manifest in manifests):
        raise UserError(f"{manifests[0].path} has no supervision with a text. Add those to path, or set targets=None.")
    for manifest in manifests:
        without_text = len(manifest.tags) - manifest.with_text
        if without_text:
            log.warning("%d entries of %s have no text, so their targets are empty.", without_text, manifest.path)


def _field(reads_audio: bool) -> str:
    return "recording" if reads_audio else "features"


def _files_of(name: str) -> list[str]:
    if os.path.isdir(name):
        return shar.manifests_in(name)
    return [name]


def _kind(name: str) -> type[Manifest]:
    if name.removesuffix(".gz").endswith((".yaml", ".yml")):
        raise UserError(f"{name}: YAML manifests are not supported. Convert it: lhotse copy {name} cuts.jsonl.gz")
    if shar.is_shard(name):
        return Cuts
    entry = first_entry(name)
    if "sources" in entry:
        return Recordings
    if "audio_filepath" in entry and "type" not in entry:
        raise UserError(f"{name} is a NeMo manifest. Use the class NemoManifestDataset.")
    if "storage_type" in entry:
        raise UserError(f"{name} lists features, which are read only as part of cuts. Name the manifest of the cuts.")
    if "recording_id" in entry or (not entry and "supervisions" in os.path.basename(name)):
        return Supervisions
    return Cuts
