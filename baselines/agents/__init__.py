"""The agents that `evaluate` knows by name: scripted ones, transformers models and chat servers."""
