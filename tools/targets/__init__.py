"""`make targets`: the speed tables of docs/performance.md, with one file for each family of ops."""
