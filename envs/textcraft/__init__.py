"""Crafting Minecraft items from their recipes, with AgentGym's rules."""
