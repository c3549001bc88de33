"""Analysers, which turn text into index terms: the default one in `english`, and WebShop's in `lucene`."""
