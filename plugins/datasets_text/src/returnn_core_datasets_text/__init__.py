"""Text datasets and subword vocabularies."""
