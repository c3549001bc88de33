"""METTA and the memories that it is compared with. All share their tokens, their actor and critic, and PPO."""
