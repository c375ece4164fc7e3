"""A file cache on local disk, shared by processes."""
