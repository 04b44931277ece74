"""Turns measurements, a budget and a policy into a plan. Nothing here reads a clock, a file or a worker."""
