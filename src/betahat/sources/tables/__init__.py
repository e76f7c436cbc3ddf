"""Tables that the caller already holds: frames, arrays and queries."""
