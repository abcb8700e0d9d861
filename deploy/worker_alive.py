"""The Prefect worker's liveness probe: it fails if the worker has stopped polling a server that is up.

The worker's own /health also fails while the server is away. A restart cannot mend that, and would kill the
flows that run inside the worker.
"""

import os
import sys
from http.client import HTTPException
from urllib.request import ProxyHandler, build_opener


def answers(url: str) -> bool:
    try:
        build_opener(ProxyHandler({})).open(url, timeout=5).close()
    except (OSError, HTTPException):
        return False
    return True


if __name__ == "__main__":
    worker = f"http://127.0.0.1:{os.environ['PREFECT_WORKER_WEBSERVER_PORT']}/health"
    server = f"{os.environ['PREFECT_API_URL']}/ready"
    sys.exit(
        0 if answers(worker) or not answers(server) else "The server is up, but the worker does not poll it."
    )
