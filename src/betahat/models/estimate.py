"""The kinds of estimate."""

from betahat.models.bayes.conjugate import BayesEstimate
from betahat.models.glm.logistic import LogitEstimate
from betahat.models.linear.least_squares import LinearEstimate
from betahat.models.penalised.elastic_net import PenalisedEstimate

Likelihood = LinearEstimate | LogitEstimate
"""An estimate with scores and bread, and so with every covariance and test."""
Estimate = Likelihood | BayesEstimate | PenalisedEstimate
