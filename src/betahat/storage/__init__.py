"""What betahat writes to disk: whole files, and saved models."""
