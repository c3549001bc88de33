"""Scoring agents on environments and suites, and storing, comparing and exporting the results.

`evaluate` makes a plan (`plan`), plays it here (`play`) or on workers (`parallel`), and stores it (`runs`, `schema`).
"""
