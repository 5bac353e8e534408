"""`rabbet serve`: OpenAI's API for one model.

A request passes `connection` and `guard`, and `app` takes it to its `service`. There a worker reads
it into an `order` (`chat`, `completions`), the `driver` runs that, and `answers` words the result.
"""

from rabbet._serve.command import main

__all__ = ["main"]
