"""A Django app with one task."""
