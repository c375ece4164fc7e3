"""ExternSprintDataset: RASR's nn-trainer as a child process that sends segments."""
