"""Commands that build archives, and the readers of their inputs."""
