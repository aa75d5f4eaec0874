"""The HTTP and gRPC servers, the status page, worker processes and reloads."""
