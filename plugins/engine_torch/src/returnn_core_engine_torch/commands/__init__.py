"""The subcommands that work on checkpoints."""
