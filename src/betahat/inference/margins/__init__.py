"""What a fit says about each variable, averaged over the rows."""
