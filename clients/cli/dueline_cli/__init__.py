"""The `dueline` command, the command runner and the app host."""
