import os

# Starting PostgreSQL as another user forks, and gRPC's fork handlers can kill the child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
