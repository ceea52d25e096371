"""`python -m lowp_kernels` is the `lowp` command."""

from lowp_kernels.cli import main

if __name__ == "__main__":
    main()
