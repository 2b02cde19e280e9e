"""The Dueline server. Only the gRPC API and the `dueline` command are public."""
