"""Datasets that join, mix and transform other datasets."""
