"""Install a commit's wheel for asv, with its `cuda` extra if this machine has a GPU."""

import shutil
import subprocess
import sys

if __name__ == "__main__":
    extra = "[cuda]" if shutil.which("nvidia-smi") else ""
    sys.exit(subprocess.call([sys.executable, "-m", "pip", "install", sys.argv[1] + extra]))
