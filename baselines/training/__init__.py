"""What all trainers share. `train` builds a method's `Learner`, and `loop` updates, validates and saves it."""
