"""What a formula's variables are, and what is learnt about them from the data."""
