"""`python -m betahat`."""

from betahat.cli.main import main

main()
