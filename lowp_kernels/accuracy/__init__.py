"""Private. Exact values, and the error of a result against them."""
