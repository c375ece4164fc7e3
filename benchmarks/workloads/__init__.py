"""What the harness starts, each in a process of its own, with our interpreter or a peer's."""
