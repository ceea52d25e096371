"""`pytest --lowp-tolerances`, which finds the comparisons of a suite that a wrong result passes."""
