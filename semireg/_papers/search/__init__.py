"""The search for a local method's settings, by held-out error."""
