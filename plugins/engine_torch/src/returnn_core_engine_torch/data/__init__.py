"""From the datasets of a config to the `extern_data` of a step."""
