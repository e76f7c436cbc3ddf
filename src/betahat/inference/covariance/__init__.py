"""Classical, robust, clustered and HAC covariances of the coefficients."""
