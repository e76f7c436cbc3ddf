"""Learn the schema, and turn batches into numeric blocks. Knows nothing of models."""
