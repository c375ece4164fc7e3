"""KaldiDataset: Kaldi data directories for returnn-core."""
