"""Encoders: a vector for a text, or a score for a query and a document."""

from rabbet._encoder.encoder import Encoder
from rabbet._encoder.folder import is_encoder

__all__ = ["Encoder", "is_encoder"]
