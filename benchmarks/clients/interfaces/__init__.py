"""The Python programs of `cases.interfaces`."""
