"""Workers' streams, and the batches of results, heartbeats and steps that they send."""
