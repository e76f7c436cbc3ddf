"""The kinds of estimate."""

from betahat.models.bayesian import BayesEstimate
from betahat.models.linear import LinearEstimate
from betahat.models.logistic import LogitEstimate
from betahat.models.penalised import PenalisedEstimate

Likelihood = LinearEstimate | LogitEstimate
"""An estimate with scores and bread, and so with every covariance and test."""
Estimate = Likelihood | BayesEstimate | PenalisedEstimate
