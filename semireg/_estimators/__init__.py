"""The estimators: a file for each, and an entry in ``METHODS``."""

from semireg._estimators.harmonic import Harmonic
from semireg._estimators.interval_lwr import IntervalLWR
from semireg._estimators.llr import LLR
from semireg._estimators.llreg import LLReg
from semireg._estimators.llsr import LLSR
from semireg._estimators.lwr import LWR
from semireg._estimators.wkr import WKR
from semireg._search.method import Method

METHODS: dict[str, Method] = {
    method.name: method
    for method in (LLSR(), LLR(), WKR(), LLReg(), Harmonic(), LWR(), IntervalLWR())
}
