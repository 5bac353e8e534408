"""Seeded random graphs, and the check that no optimisation changes their answers.

../compare_graphs.py is the command.
"""
