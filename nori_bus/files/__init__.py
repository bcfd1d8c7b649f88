"""The files that users write, read within limits."""
