"""One estimator a file, each giving a plain, frozen estimate."""
