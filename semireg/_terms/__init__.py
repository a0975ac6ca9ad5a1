"""The kinds of term that a formula can have. Each is one file, and one entry here."""

from semireg._data.model_term import register_kind
from semireg._terms.ar1 import Autoregression
from semireg._terms.linear import Linear
from semireg._terms.offset import Offset
from semireg._terms.random import RANDOM
from semireg._terms.smooth import Joint, Smooth
from semireg._terms.tensor import TensorProduct

for _kind in Joint(), Smooth(), TensorProduct(), Linear(), Offset(), RANDOM, Autoregression():
    register_kind(_kind)
