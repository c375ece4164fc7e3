"""What a step function sees and reports: the run context, losses and outputs."""
