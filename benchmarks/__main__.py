"""`python -m benchmarks [NAME]...` prints a Markdown table for each benchmark."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import gpu, interfaces, peers, scale
from benchmarks.measure import Bench

BENCHMARKS = {
    "demo": interfaces.demo,
    "prefect": interfaces.prefect,
    "pair": interfaces.pair,
    "small": interfaces.small,
    "office": peers.office,
    "avx2": peers.avx2,
    "unchanged": scale.unchanged,
    "features": scale.features,
    "scale": scale.whole_pipeline,
    "gpu": gpu.accept,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--dir", type=Path, help="keep the projects here, and do not remove them")
    parser.add_argument("--share", type=float, default=1, help="of Office-31's images")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {unknown.pop()}")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.dir or Path(scratch)).absolute(), options.share)
        for name in options.names or BENCHMARKS:
            print(f"\n## {name}\n\n| What | Seconds | Peak GB | Note |\n|---|---:|---:|---|")
            BENCHMARKS[name](bench)


if __name__ == "__main__":
    main()
