"""Run the benchmarks whose names contain any of the given filters, and print each beside its peer and its target."""

import argparse
import importlib
import logging
import os
import platform
import sys
import time

from benchmarks import harness, models
from kinestage.jit.targets import machine

AREAS = (
    "building",
    "importing",
    "stepping",
    "gpu",
    "options",
    "tasks",
    "environments",
    "scenes",
    "objects",
    "rays",
    "drives",
    "solving",
    "senses",
    "gradients",
    "bridge",
    "handover",
    "porting",
    "commands",
    "accuracy",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("filters", nargs="*", help="parts of names, such as: fused native 'step with'")
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("--quick", action="store_true", help="only check that each runs, on small inputs")
    parser.add_argument("--bits", choices=("128", "256", "512"), default="256", help="the widest vectors to use")
    arguments = parser.parse_args()
    os.environ["KINESTAGE_VECTOR_BITS"] = arguments.bits
    harness.QUICK = arguments.quick
    logging.getLogger("kinestage").setLevel(logging.ERROR)

    for area in AREAS:
        importlib.import_module(f"benchmarks.{area}")
    names = [name for name in harness.ROWS if any(part in name for part in arguments.filters or [""])]
    if not names:
        parser.error(f"no benchmark's name contains any of {arguments.filters}; see --list")
    if arguments.list:
        print("\n".join(names))
        return 0

    host = machine.host()
    print(f"{host.cpu}, {host.bits}-bit vectors, {harness.THREADS} threads, Python {platform.python_version()}")
    print(f"Models: {models.CORPUS or 'generated stand-ins, as KINESTAGE_CORPUS is not set'}")
    print("Quick mode: the figures mean nothing." if harness.QUICK else "A ratio above 1 is in our favour.")
    start = time.perf_counter()
    verdicts = harness.run(names)
    counts = ", ".join(f"{count} {verdict or 'without a target'}" for verdict, count in verdicts.items())
    print(f"\n{counts}; {time.perf_counter() - start:.0f} s")
    return 1 if verdicts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
