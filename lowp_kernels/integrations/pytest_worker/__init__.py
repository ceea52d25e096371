"""The worker process in which the gate and `lowp run` measure a commit's pytest tests."""
