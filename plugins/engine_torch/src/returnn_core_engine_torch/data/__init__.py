"""From a batch to the `extern_data` of a step."""
