"""Sockets and keys: how bytes get in and out of the node."""
