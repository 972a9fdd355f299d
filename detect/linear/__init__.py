"""Linear models, and solvers that fit many of them at once."""

from detect.linear.model import Linear
from detect.linear.ridge import fit_ridge
from detect.linear.svm import fit_svm, fit_svr

__all__ = ["Linear", "fit_ridge", "fit_svm", "fit_svr"]
