"""The kinds of term that a formula can have. Each is one file, and one entry here."""

from semireg._core.model_term import register_kind
from semireg._gam.kinds.ar1 import Autoregression
from semireg._gam.kinds.linear import Linear
from semireg._gam.kinds.offset import Offset
from semireg._gam.kinds.random import RANDOM
from semireg._gam.kinds.smooth import JointKind, Smooth
from semireg._gam.kinds.tensor import TensorProduct

for _kind in JointKind(), Smooth(), TensorProduct(), Linear(), Offset(), RANDOM, Autoregression():
    register_kind(_kind)
