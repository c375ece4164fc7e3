"""Side features that follow a run through the `Observer` interface."""
