"""Distances between rows, and the process that learns them from the labels. Arrays only."""
