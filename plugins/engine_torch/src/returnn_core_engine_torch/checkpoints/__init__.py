"""What is particular to torch's checkpoints: reading them safely, and our entry in the optimizer file."""
