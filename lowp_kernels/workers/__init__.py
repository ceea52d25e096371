"""Private. Starts the processes that kernels run in, and reports their timeouts and crashes."""
