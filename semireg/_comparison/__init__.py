"""Several methods side by side: on shared folds (``compare``) or hidden labels (``evaluate``)."""
