"""Producers and workers, each in a process of its own: the same orders over each library."""
