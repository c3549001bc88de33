"""What the trainers share: hardware, the loop, checkpoints and logs."""
