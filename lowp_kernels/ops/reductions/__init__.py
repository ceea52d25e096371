"""Sum, mean, sum of squares and norm."""
