"""The benchmark of credit: how close estimators come to the true advantage of each turn."""
