"""Distances, kernels, neighbour graphs and local planes, which every method builds on."""
