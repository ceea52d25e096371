"""Private. What is measured: a case's id, its inputs, and the choice of cases."""
