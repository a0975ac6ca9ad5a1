"""The terms of a penalized model, as columns and penalties."""
