"""The gRPC face of the server: handlers by topic, access control and error mapping."""
