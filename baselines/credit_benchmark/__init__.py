"""The credit benchmark, which measures how close credit methods come to the true advantage of each turn."""
