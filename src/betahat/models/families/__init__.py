"""How a response depends on the linear predictor: links, and families of distributions."""
