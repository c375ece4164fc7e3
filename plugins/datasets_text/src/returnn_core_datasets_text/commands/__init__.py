"""The commands `vocab` and `wer`."""
