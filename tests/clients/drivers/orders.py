"""A WSGI app that prints each request as it begins to run it, and answers with that line and the body.

Each worker prints "ready" first. WORK_MS in the environment is how long a request takes.
"""

import os
import time
from wsgiref.types import StartResponse, WSGIEnvironment

WORK_SECONDS = int(os.environ["WORK_MS"]) / 1000


def record(line: str) -> None:
    # One unbuffered write, so that workers' lines never mix and a kill loses none.
    os.write(1, f"{line}\n".encode())


def application(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    request = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}"
    answer = request.encode() + b" " + environ["wsgi.input"].read()
    record(request)
    time.sleep(WORK_SECONDS)
    start_response("200 OK", [("Content-Length", str(len(answer)))])
    return [answer]


record("ready")
