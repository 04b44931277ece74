"""Compares hpcnas with a good network that is trained without a search, on seven tasks."""
