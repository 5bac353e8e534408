"""`rabbet serve`: OpenAI's API for one model."""
