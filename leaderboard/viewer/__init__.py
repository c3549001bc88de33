"""`agentbench view`: a run's episodes as one HTML file."""
