"""The public fitting functions: a file for each, and an entry in ``METHODS``."""

from semireg._methods import harmonic, interval_lwr, llr, llreg, llsr, lwr, wkr

METHODS = {
    module.METHOD.name: module.METHOD
    for module in (llsr, llr, wkr, llreg, harmonic, lwr, interval_lwr)
}
