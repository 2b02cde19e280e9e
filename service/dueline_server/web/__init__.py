"""The dashboard and /metrics, over HTTP."""
