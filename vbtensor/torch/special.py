"""`torch.special`."""

from typing import TYPE_CHECKING

import jax.scipy.special as jsp

import vbtensor as vb

from ._core.calls import of_jax
from ._core.missing import missing_in
from ._ops import pointwise, reductions
from ._ops.pointwise import _of_one, _of_two

if not TYPE_CHECKING:
    __getattr__ = missing_in(__name__)

digamma = psi = pointwise.digamma
erf, erfc, erfinv = pointwise.erf, pointwise.erfc, pointwise.erfinv
exp2, expit, expm1 = pointwise.exp2, pointwise.sigmoid, pointwise.expm1
gammainc, gammaincc, gammaln = pointwise.igamma, pointwise.igammac, pointwise.lgamma
i0, log1p, logit = pointwise.i0, pointwise.log1p, pointwise.logit
multigammaln, polygamma, round = pointwise.mvlgamma, pointwise.polygamma, pointwise.round
sinc, xlogy = pointwise.sinc, pointwise.xlogy
log_softmax, logsumexp, softmax = reductions.log_softmax, reductions.logsumexp, reductions.softmax

entr = _of_one("entr", of_jax(jsp.entr))
i0e = _of_one("i0e", of_jax(jsp.i0e))
i1 = _of_one("i1", of_jax(jsp.i1))
i1e = _of_one("i1e", of_jax(jsp.i1e))
log_ndtr = _of_one("log_ndtr", of_jax(jsp.log_ndtr))
ndtr = _of_one("ndtr", lambda x: vb.erfc(x * -(0.5**0.5)) / 2)
ndtri = _of_one("ndtri", of_jax(jsp.ndtri))
xlog1py = _of_two("xlog1py", of_jax(jsp.xlog1py), True)
