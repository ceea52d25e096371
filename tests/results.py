"""Results files, written out by hand as the documentation describes them."""

import json
from pathlib import Path

MACHINE = {"name": "one", "cpu": "Some CPU", "cores": 4, "memory_bytes": 2**34, "python": "3.11"}
NASTY = "=</script><img src=x onerror=alert(1)>|`[b]@team #1 \x1b[2J&amp;"


def case(rows=8, op="sum", dtype="float32", layout="contiguous", threads=1):
    return f"{op}/{dtype}/{rows}x4x4/axis=0/normal/{layout}/threads={threads}"


def record(seconds=1e-3, scatter=0.01, **changes):
    samples = [seconds * (1 + scatter * (i - 5.5) / 5.5) for i in range(12)]
    fields = {
        "case": case(),
        "threads": 1,
        "backend": "mine",
        "accuracy": "unspecified",
        "promise": None,
        "status": "ok",
        "seconds": seconds,
        "samples": samples,
        "max_ulp": 0.5,
        "scaled_ulp": 0.25,
        "misrounded": 0,
        "special_mismatches": 0,
        "fingerprint": "aaaa",
    } | changes
    if fields["status"] != "ok":
        fields |= dict.fromkeys(("seconds", "samples", "max_ulp", "scaled_ulp", "misrounded"))
    return fields


def write(path, *records, **head):
    Path(path).write_text(json.dumps({"format": 1, "machine": MACHINE, "records": records} | head))
    return path
