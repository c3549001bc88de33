"""METTA and the memories that it is compared with. They share tokens, heads and PPO."""
