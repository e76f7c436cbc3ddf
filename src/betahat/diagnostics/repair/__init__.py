"""The search for changes that mend what the checks find."""
