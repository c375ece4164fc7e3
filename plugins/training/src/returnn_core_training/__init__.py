"""What any engine needs, without torch. The public names are those in the `__all__` of these modules:

- `job`: the config, parsed once into sections.
- `scores`: losses, the score file and learning rates.
- `checkpoints`: checksummed files, and their pruning.
- `resume`: where a run starts, and what it saves.
- `data`: the datasets of a job.
- `observers`: side features that follow a run.
- `process`: signals, locks and tracebacks.
- `tasks`: what surrounds an engine's task.
- `check`: an engine's part of `returnn-core check`.
- `output`: tables and JSON for commands.
"""
