"""The subcommands. Each imports gRPC or the server only when it runs, so all start fast."""
