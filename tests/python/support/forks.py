"""Runs a part of a test in the child of a fork."""

import multiprocessing
import sys


def in_child(work):
    """Whether `work` gives true in the child of a fork, within a minute."""
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not work()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0
