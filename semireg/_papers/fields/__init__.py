"""The graph methods that the LLSR paper compares itself with: LL-Reg and Gaussian fields."""
