"""HDFDataset and the HDF writers."""
