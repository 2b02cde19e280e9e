"""Limits, the runs that hold or wait for them, and pauses."""
