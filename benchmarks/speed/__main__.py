"""All speed benchmarks, each in its own process."""

import argparse
import subprocess
import sys

PARTS = (
    "filter_tick",
    "fleet_tick",
    "policy_step",
    "training_epoch",
    "node_latency",
    "live_fleet",
    "startup",
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all"
    )
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"PART: unknown benchmark {min(unknown)}; choose from {', '.join(PARTS)}")
    failed = []
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        if subprocess.call([sys.executable, "-m", f"{__package__}.{part}"]):
            failed.append(part)
    if failed:
        print(f"\nFailed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
