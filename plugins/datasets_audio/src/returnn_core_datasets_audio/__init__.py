"""OggZipDataset and audio features."""
