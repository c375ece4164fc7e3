"""The graph of i6_core's jobs, from a Bliss corpus to a word error rate."""

import functools
import os
import sys

import returnn.frontend as rf
import tones
from i6_core.corpus import CorpusToTextDictJob, SegmentCorpusJob
from i6_core.returnn import config, forward, oggzip, search, training
from returnn.tensor import Dim, batch_dim
from returnn.util.file_cache import CachedFile
from returnn.util.math import PiecewiseLinear
from sisyphus import tk

PROGRAM = {"returnn_root": tk.Path(os.environ["ROOT"]), "returnn_python_exe": tk.Path(sys.executable)}
MACHINE = {"device": "cpu", "cpu_rqmt": 1}


def py():
    corpus = tk.Path(os.path.abspath("corpus.xml"))
    parts = SegmentCorpusJob(corpus, 2).out_segment_path
    archive = oggzip.BlissToOggZipJob(corpus, segments=parts, **PROGRAM).out_ogg_zip
    data = {
        "class": "OggZipDataset",
        "path": [archive],
        "audio": {"features": "log_mel_filterbank", "num_feature_filters": 8},
        "targets": {"vocab_file": CachedFile(os.path.abspath("vocab")), "unknown_label": None},
    }
    features = 2 * Dim(4, name="half", kind=Dim.Types.Feature)
    words = Dim(2, name="words")
    shared = {
        "backend": "torch",
        "behavior_version": 24,
        "batch_size": 1000,
        "max_seqs": 4,
        "extern_data": {
            "data": {"dims": [batch_dim, Dim(None, name="time"), features], "dtype": "float32"},
            "classes": {"dims": [batch_dim, Dim(None, name="length")], "sparse_dim": words, "dtype": "int32"},
        },
        "get_model": functools.partial(
            tones.Model, features=features, words=words, norm=rf.LayerNorm, activation=rf.relu
        ),
    }
    trains = {
        "train": data | {"seq_ordering": "random"},
        "dev": data,
        "train_step": tones.train_step,
        "optimizer": {"class": "adam"},
        "learning_rate": 0.05,
        "dynamic_learning_rate": PiecewiseLinear(
            {0: 0.1, 12: 0.01}, kw_name="global_train_step", ignore_other_kwargs=True
        ),
    }
    resubmits = {"stop_for_resubmission_when_low_time_left": True}
    trained = training.ReturnnTrainingJob(
        config.ReturnnConfigV2(shared | trains, resubmits, black_formatting=False), num_epochs=4, **MACHINE, **PROGRAM
    )
    last = [trained.out_checkpoints[epoch] for epoch in (3, 4)]
    average = training.AverageTorchCheckpointsJob(checkpoints=last, **PROGRAM).out_checkpoint
    searches = {"forward_data": data, "forward_step": tones.forward_step, "forward_callback": tones.WriteHypotheses}
    lists = forward.ReturnnForwardJobV2(
        model_checkpoint=average,
        returnn_config=config.ReturnnConfigV2(shared | searches, black_formatting=False),
        output_files=["search.py.gz"],
        **MACHINE,
        **PROGRAM,
    ).out_files["search.py.gz"]
    best = search.SearchTakeBestJob(lists).out_best_search_results
    references = CorpusToTextDictJob(corpus).out_dictionary
    tk.register_output("wer", search.ReturnnComputeWERJob(best, references, **PROGRAM).out_wer)
    tk.register_output("scores", trained.out_learning_rates)
