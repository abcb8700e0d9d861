"""The kernel beside JAX, Diffrax and CVODES: in free run, with the Kalman filter, and on stiff equations.

Pin it to one core: `taskset -c 0`.
"""

from benchmarks import kernel_filter, kernel_free_run, kernel_stiff


def main() -> None:
    for part in (kernel_free_run, kernel_filter, kernel_stiff):
        part.main()


if __name__ == "__main__":
    main()
