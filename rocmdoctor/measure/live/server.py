"""Starts llama-server on the loopback address, and lets it compute one prompt."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence

from rocmdoctor.measure.live.commands import GENERATED_TOKENS, PROMPT
from rocmdoctor.system import processes
from rocmdoctor.system.results import Completed
from rocmdoctor.text.shells import shell_line

KEY_VARIABLE = "LLAMA_API_KEY"
_HOST = "127.0.0.1"
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5


def ask_server(
    argv: Sequence[str], env: Mapping[str, str], seconds: float, folder: str
) -> tuple[Completed, bool]:
    """Returns how the server ended, and whether it answered. Its status is 0 if it still ran.

    `env` must have a secret in KEY_VARIABLE, so that no other user can use the server.
    Its log is kept in `folder`.
    """
    with socket.create_server((_HOST, 0)) as unused:
        port = unused.getsockname()[1]
    argv = [*argv, "--host", _HOST, "--port", str(port)]
    deadline = time.monotonic() + seconds
    status: int | None = 0
    answered, complaint = False, ""
    with tempfile.TemporaryFile(dir=folder) as log:
        with processes.running_process(argv, env=env, stdout=log, stderr=log) as server:
            try:
                code, reply = _completion(server, port, env[KEY_VARIABLE], deadline)
                answered = code == http.HTTPStatus.OK
                if code >= http.HTTPStatus.INTERNAL_SERVER_ERROR:
                    status, complaint = 1, reply
            except TimeoutError:
                status = None
            except (OSError, http.client.HTTPException):
                status = None
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = server.wait(_EXIT_SECONDS)
        log.seek(max(log.seek(0, 2) - processes.KEPT_OUTPUT_BYTES, 0))
        output = log.read().decode(errors="replace")
    return Completed(shell_line(argv), status, output, complaint), answered


def _completion(
    server: "subprocess.Popen[bytes]", port: int, key: str, deadline: float
) -> tuple[int, str]:
    """Repeats the request until the server has loaded the model."""
    settings = {"n_predict": GENERATED_TOKENS, "temperature": 0, "ignore_eos": True}
    body = json.dumps({"prompt": PROMPT, **settings})
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    while server.poll() is None:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        # Unlike urllib, http.client never goes through a proxy that the environment names.
        connection = http.client.HTTPConnection(_HOST, port, seconds)
        with contextlib.suppress(ConnectionError), contextlib.closing(connection):
            connection.request("POST", "/completion", body, headers)
            reply = connection.getresponse()
            if reply.status != http.HTTPStatus.SERVICE_UNAVAILABLE:
                return reply.status, reply.read(1 << 16).decode(errors="replace")
        time.sleep(_POLL_SECONDS)
    raise ConnectionError
