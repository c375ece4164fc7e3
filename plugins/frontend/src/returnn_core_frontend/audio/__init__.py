"""Features and augmentation of audio, computed in the model."""

from returnn_core_frontend.audio.mel import log_mel_filterbank_from_raw, mel_filterbank
from returnn_core_frontend.audio.specaugment import random_mask, specaugment

__all__ = ["log_mel_filterbank_from_raw", "mel_filterbank", "random_mask", "specaugment"]
