"""DistributeFilesDataset."""
