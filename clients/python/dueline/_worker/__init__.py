"""Takes runs from the server and hands them to handlers."""
