"""The vocabulary that every other part builds on."""
