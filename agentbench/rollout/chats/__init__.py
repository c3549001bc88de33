"""Chat presets: other ways than an environment's own of prompting a model and of reading its replies."""
