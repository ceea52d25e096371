"""With this folder on PYTHONPATH, every process takes the stand-in for a real GPU."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[4]))
try:
    from tests.cuda import stand_in
finally:
    del sys.path[0]

stand_in.install()
