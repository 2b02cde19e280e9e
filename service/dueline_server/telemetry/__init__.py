"""Logs, metrics and the export of traces."""
