"""The default model of `llsr`: a Gaussian process under one hierarchical prior.

Read the modules in this order:

- `prior` states the prior of the variances and the lengths.
- `models` lists the variants of the process that compete, and `parts` builds their columns.
- `marginal` computes a process's marginal likelihood, and `process` finds its posterior mode.
- `regression` turns the labels of each family into a response for that process.
- `shared_noise` allows for labels with the same predictors, and `family_choice` picks a family.
- `search` weighs the models and draws from their posteriors. `size` caps that work.
- `settings` records one member of the average, and `estimator` fits the members as penalized
  regressions. It also serves formulas without plain terms, which need only REML.
"""
