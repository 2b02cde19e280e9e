"""Calls a handler in a unit test, with no server."""

from dueline._testing import Trial, call_handler, call_handler_async

__all__ = ["Trial", "call_handler", "call_handler_async"]
