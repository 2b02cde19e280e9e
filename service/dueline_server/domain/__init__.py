"""Pure rules: no gRPC, no SQL and no clock. Times are microseconds since the Unix epoch."""
