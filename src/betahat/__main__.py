"""`python -m betahat`."""

from betahat.cli.main import run

run()
