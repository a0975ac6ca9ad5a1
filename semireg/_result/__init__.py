"""`Result`, the object that a user holds."""
