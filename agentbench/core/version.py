"""The release. It stands here so that any layer can read it without importing the whole package."""

VERSION = "0.2.0"
