"""The old place of `ModelTerm`, from which the joint smooth still imports it."""

from semireg._data.model_term import ModelTerm

__all__ = ["ModelTerm"]
