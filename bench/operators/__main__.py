"""Times single operators at random shapes beside ONNX Runtime and LiteRT, and lists the worst."""

import argparse
import json
import os
from dataclasses import asdict
from fnmatch import fnmatchcase

from bench.operators import suite


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", default=["*"], help="names or patterns, such as Tile or 'Reduce*'")
    add("--formats", nargs="+", choices=suite.FORMATS, default=list(suite.FORMATS))
    add("--seed", type=int, default=0)
    add("--draws", type=int, default=suite.DRAWS, help="of each operator; default: %(default)s")
    add("--worst", type=int, default=suite.WORST, help="how many to list; default: %(default)s")
    add("--least-ms", type=float, default=suite.NOTICEABLE_MS, help="list no draw that takes less")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="write every draw here")
    add("--keep", default="", metavar="FOLDER", help="write each model and its inputs here")
    arguments = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    results = {}
    for name in arguments.formats:
        known = suite.FORMATS[name].generators.rows
        if chosen := [op for op in known if any(fnmatchcase(op, p) for p in arguments.operators)]:
            measured = suite.measure(name, chosen, arguments.seed, arguments.draws, arguments.keep)
            results[name] = list(measured)
    if not results:
        parser.error("no operator has such a name")
    for table in suite.tables(results, arguments.worst, arguments.least_ms):
        if table.rows:
            print(table.markdown())
    if arguments.json:
        json.dump({name: list(map(asdict, each)) for name, each in results.items()}, arguments.json)


if __name__ == "__main__":
    main()
