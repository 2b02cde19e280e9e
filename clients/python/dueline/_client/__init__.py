"""Calls to the server, each written once for blocking and async callers."""
