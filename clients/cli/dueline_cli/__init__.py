"""The `dueline` command, the command runner and the app host. Nothing here is an API."""
