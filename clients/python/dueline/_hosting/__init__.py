"""Runs programs as workers, for `dueline work` and `dueline host`."""
