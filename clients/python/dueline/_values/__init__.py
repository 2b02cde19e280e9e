"""How Python values travel as JSON and come back equal, and which ones cannot."""
