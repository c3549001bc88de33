"""The base classes and small utilities that every other layer builds on."""

VERSION = "0.2.0"
"""The release. It stands here so that any layer can read it without importing the layers above."""
