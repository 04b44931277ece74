"""Rank 0's loop, and the phases that hand trials to it."""
