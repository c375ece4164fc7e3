"""Vocabularies that need no library."""
