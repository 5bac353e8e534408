"""The benchmark: its models, and rabbet timed beside its peers. Run `python -m bench`."""
