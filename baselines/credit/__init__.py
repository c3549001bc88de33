"""Credit estimators."""
