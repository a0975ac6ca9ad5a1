"""The graph methods that the LLSR paper compares itself with."""
