"""Exact retrieval, shared by the families that search."""
