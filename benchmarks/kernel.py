"""The kernel beside JAX, Diffrax and CVODES: in free run, with the Kalman filter, and on stiff equations.

Pin it to one core: `taskset -c 0`. With `--device cuda`, the free run on a card is set beside JAX's there.
"""

import argparse

from benchmarks import kernel_card, kernel_filter, kernel_free_run, kernel_stiff

PARTS = {"cpu": (kernel_free_run, kernel_filter, kernel_stiff), "cuda": (kernel_card,)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=PARTS, default="cpu")
    for part in PARTS[parser.parse_args().device]:
        part.main()


if __name__ == "__main__":
    main()
