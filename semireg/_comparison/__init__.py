"""Several methods side by side: on shared folds (`compare`) or on hidden labels (`evaluate`).

Both read their `methods`, give each its data in `entrants`, fit them in `runs`, and order them in
`ranking`. `anova` tests one fit against a larger one.
"""
