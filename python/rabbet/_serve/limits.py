"""What the server takes at most. docs/serve.md states each of these."""

BODY_BYTES = 8 << 20
ALL_BODY_BYTES = 256 << 20  # Of all the bodies that have not been answered yet.
PATIENCE_SECONDS = 30.0  # For a request to arrive, and for a client to go on reading.
DEPTH = 64  # Of JSON.

CHARACTERS_PER_TOKEN = 64  # A text that is longer than this times the context is not tokenized.
CHOICES = 128
STOP_STRINGS = 64
STOP_CHARACTERS = 1024
BIASES = 16_384
ALTERNATIVES = 20
TOOLS = 256
PARTS = 10_000  # Of one message.

SCHEMA_CHARACTERS = 256 << 10
SCHEMA_OBJECTS = 10_000
PATTERN_PROPERTIES = 32
# The time that a schema's masks may take from the other clients: at first, and for each token.
MASK_SECONDS = 2.0
MASK_SECONDS_PER_TOKEN = 0.025
