"""From a formula and a table to plain arrays. No other layer imports patsy.

The steps, one a module: ``syntax``, ``parser`` and the kinds of term read the text, ``columns``
normalises the data, ``names`` finds the caller's functions, ``evaluate`` runs each expression,
``coding`` turns terms into columns, and ``layout`` places those in the design matrix.

patsy supplies the splines, the contrasts and the choice of coding for each
term. Its parser and matrix builder are not used: they recurse once a term, loop over rows in
Python, turn failed transforms into missing values, and keep a state that cannot be pickled.
"""

from semireg._formula.coding import CodedTerm
from semireg._formula.design import Design, check_portable, plain_formula, update_formula
from semireg._formula.frame import ModelFrame, Totals, model_frame, weights_in
from semireg._formula.gather import read_frame, standing_for
from semireg._formula.names import caller_namespace
from semireg._formula.reading import Reading, formula_columns
from semireg._formula.state import design_state, restore_design
from semireg._formula.syntax import product_text
from semireg._formula.tables import as_frame, select, units_of
from semireg._formula.text import twin_notes
from semireg._formula.wording import STAND_IN, listing
from semireg._formula.wording import rows as describe_rows

__all__ = [
    "STAND_IN",
    "CodedTerm",
    "Design",
    "ModelFrame",
    "Reading",
    "Totals",
    "as_frame",
    "caller_namespace",
    "check_portable",
    "describe_rows",
    "design_state",
    "formula_columns",
    "listing",
    "model_frame",
    "plain_formula",
    "product_text",
    "read_frame",
    "restore_design",
    "select",
    "standing_for",
    "twin_notes",
    "units_of",
    "update_formula",
    "weights_in",
]
