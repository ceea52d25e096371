"""Private. Verdicts on pairs of records, and steps in a history of them."""
