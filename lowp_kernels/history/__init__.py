"""Private. Records over time: verdicts, the commits behind them, and the store."""
