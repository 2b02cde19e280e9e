"""The version of the SDK, and of the server and the command that are packaged with it."""

__version__ = "0.2.0"
