"""The default model of `llsr`: a Gaussian process under one hierarchical prior."""
