"""Runs programs as workers, for `dueline work` and `dueline host`."""

# With their owner after it, this is the type of the runs of jobs that have a command.
COMMAND_TYPE_PREFIX = "command:"
