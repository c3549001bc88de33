"""What the trainers share: distributed, the loop, checkpoints and logs."""
