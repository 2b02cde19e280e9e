"""Statements on events, and on the waits that listen for them."""
