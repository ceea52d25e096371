"""Softmax, log-softmax and log-sum-exp."""
