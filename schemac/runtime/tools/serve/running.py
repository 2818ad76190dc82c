"""Running a server: listen, warm up, answer, and on a signal finish open requests."""

import asyncio
import signal
import socket
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import uvicorn

from ...schema.errors import UsageError
from . import http, rpc
from .service import Service

# Kubernetes waits 30 seconds after SIGTERM.
_GRACE = 25
# Longer than load balancers keep an idle connection, so that it is they that close it.
_IDLE = 75


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """uvicorn's own handling would stop HTTP alone, and then die of the signal."""
        return nullcontext()


def run(
    service: Service, host: str, ports: tuple[int, int], say: Callable[[str], None]
) -> None:
    config = uvicorn.Config(
        http.application(service),
        lifespan="off",
        ws="none",
        # A request's line may hold a record's values.
        access_log=False,
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE,
        timeout_graceful_shutdown=_GRACE,
    )
    with asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_serve(service, _Server(config), host, ports, say))


async def _serve(
    service: Service,
    web: _Server,
    host: str,
    ports: tuple[int, int],
    say: Callable[[str], None],
) -> None:
    listener, other = _listener(host, ports[0], "--port"), rpc.server_for(service)
    address, port = listener.getsockname()[:2]
    address = f"[{address}]" if ":" in address else address
    # gRPC would say only that it failed.
    _listener(host, ports[1], "--grpc-port").close()
    rpc_port = other.add_insecure_port(f"{address}:{ports[1]}")

    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    await other.start()
    serving = asyncio.create_task(web.serve([listener]))
    say(f"Listening on http://{address}:{port}, and for gRPC on {address}:{rpc_port}.")
    try:
        await asyncio.to_thread(service.warm)
        if not stopping.is_set():
            service.is_ready = True
            say(f"Ready: POST to /{', /'.join(service.scorers)}.")
        await stopping.wait()
    finally:
        service.is_ready, web.should_exit = False, True
        await asyncio.gather(serving, other.stop(_GRACE))
    say("Stopped.")


def _listener(host: str, port: int, flag: str) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, OverflowError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        message = (
            f"cannot listen on {host}, port {port}: {reason}; see --host and {flag}"
        )
        raise UsageError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
