"""The subcommands that need no engine's library."""
