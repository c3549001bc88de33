"""Playing agents on environments, and what is done with the episodes."""
