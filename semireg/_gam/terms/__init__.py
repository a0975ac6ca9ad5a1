"""The kinds of term that a formula can have. Each has one file, and one entry here.

A kind reads its term from the formula, checks it, and builds its columns and penalties. Where those
need classes of their own, they lie in a file beside it that knows nothing of formulas.
"""

from semireg._core.model_term import register_kind
from semireg._gam.terms.ar1 import Autoregression
from semireg._gam.terms.linear import Linear, Offset
from semireg._gam.terms.random import RANDOM
from semireg._gam.terms.smooth import JointKind, Smooth
from semireg._gam.terms.tensor import TensorProduct

for _kind in JointKind(), Smooth(), TensorProduct(), Linear(), Offset(), RANDOM, Autoregression():
    register_kind(_kind)
