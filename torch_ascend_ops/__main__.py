"""The command line: `python -m torch_ascend_ops doctor`."""

import argparse
import json
import sys

from . import doctor


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_ascend_ops")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("doctor", help=doctor.__doc__, description=doctor.__doc__)
    command.add_argument("--json", action="store_true", help="print a report to paste into a bug")
    command.add_argument("--no-timings", action="store_true", help="only check")
    options = parser.parse_args()
    report = doctor.examine(timed=not options.no_timings)
    print(json.dumps(report, indent=2) if options.json else doctor.as_text(report))
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
