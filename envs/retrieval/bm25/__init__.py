"""Exact BM25: an inverted index, the rules that score its postings, and top-k search with NumPy or numba."""
