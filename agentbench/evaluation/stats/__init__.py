"""Statistics over tasks: confidence intervals, paired tests, and the summary of a run."""
