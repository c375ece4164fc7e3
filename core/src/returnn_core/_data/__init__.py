"""Datasets: storage (sources), order (epochs), and opening them from a dict."""
