"""More clients than the service can serve, on loopback."""

import asyncio
import json

import pytest

from genrecon.jobs.store import CONNECTIONS
from tests.service_parts import FOREVER, body, rig

QUEUE = 24


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    with rig(tmp_path_factory.mktemp("load"), f"--max-queue={QUEUE}") as running:
        running.worker()
        yield running


async def send(parts, method, path, headers="", content=""):
    """Sends now, and gives the coroutine that reads the answer. httpx's pool is too slow for hundreds."""
    reader, writer = await asyncio.open_connection(*parts.stack.url.removeprefix("http://").split(":"))
    head = f"Host: localhost\r\nConnection: close\r\nContent-Length: {len(content)}\r\n{headers}"
    writer.write(f"{method} {path} HTTP/1.1\r\n{head}\r\n{content}".encode())

    async def answer():
        head, _, text = (await reader.read()).decode().partition("\r\n\r\n")
        writer.close()
        return int(head.split()[1]), head.lower(), json.loads(text)

    return answer()


@pytest.mark.slow
def test_at_three_times_its_capacity_it_refuses_the_excess_and_finishes_the_rest(parts):
    # The worker holds 8 jobs of 0.4 s, so it serves 20 a second.
    async def offer():
        posts, probes = [], []
        for tick in range(120):
            posts.append(await send(parts, "POST", "/reconstruct", content=json.dumps(body(400))))
            if tick % 10 == 0:
                probes.append((await (await send(parts, "GET", "/health")))[0])
            await asyncio.sleep(1 / 60)
        return await asyncio.gather(*posts), probes

    answers, probes = asyncio.run(offer())
    accepted = [job["id"] for status, _, job in answers if status == 202]
    turned_away = [(status, head, problem) for status, head, problem in answers if status != 202]
    assert probes == [200] * 12 and len(accepted) >= QUEUE and turned_away
    for status, head, problem in turned_away:
        assert status == 429 and "retry-after:" in head and f"{QUEUE} (max_queue)" in problem["detail"]
    assert {parts.ended(job_id)["status"] for job_id in accepted} == {"succeeded"}


def test_500_waiting_clients_take_few_redis_connections(parts):
    job_id = parts.submit(FOREVER)

    async def wait():
        waiters = [await send(parts, "GET", f"/jobs/{job_id}", "Prefer: wait=60\r\n") for _ in range(500)]
        assert (await (await send(parts, "GET", "/health")))[0] == 200
        connections = parts.db.info("clients")["connected_clients"]
        await (await send(parts, "DELETE", f"/jobs/{job_id}"))
        return await asyncio.gather(*waiters), connections

    answers, connections = asyncio.run(wait())
    assert {(status, job["status"]) for status, _, job in answers} == {(200, "canceled")}
    assert connections <= CONNECTIONS + 3  # the worker's two, and this test's
