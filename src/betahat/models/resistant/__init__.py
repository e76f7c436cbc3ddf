"""Models that outliers do not carry away: quantile and MM regression."""
