"""The peers' side of each measurement. Runs in their environment, and imports nothing of safepark."""

import asyncio
import itertools
import sys
import threading
import time
from typing import TypedDict


def langgraph():
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    class State(TypedDict):
        answer: str

    async def build():
        graph = StateGraph(State).add_node("ask", lambda _: {"answer": interrupt("blocked")}).add_edge(START, "ask")
        return graph.compile(AsyncSqliteSaver(await aiosqlite.connect("langgraph.db")))

    async def once(config):
        started = time.perf_counter()
        assert "__interrupt__" in await graph.ainvoke({"answer": ""}, config)
        assert (await graph.ainvoke(Command(resume="go"), config))["answer"] == "go"
        return time.perf_counter() - started

    loop = asyncio.new_event_loop()
    graph = loop.run_until_complete(build())
    for number in itertools.count():
        yield loop.run_until_complete(once({"configurable": {"thread_id": str(number)}}))


def in_toto(folder):
    from in_toto.runlib import record_artifacts_as_dict

    while True:
        started = time.perf_counter()
        assert len(record_artifacts_as_dict([folder], exclude_patterns=[".git"])) >= 20_000
        yield time.perf_counter() - started


def dbos(url, waiting):
    from dbos import DBOS, SetWorkflowID

    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", "run_admin_server": False})
    woken = {}

    @DBOS.workflow()
    async def wait():
        await DBOS.recv_async("go", timeout_seconds=3600)
        woken[DBOS.workflow_id].set_result(time.perf_counter())

    async def start():
        DBOS.launch()
        for name in map(str, range(int(waiting))):
            woken[name] = loop.create_future()
            with SetWorkflowID(name):
                await DBOS.start_workflow_async(wait)
        await asyncio.sleep(3)

    async def once(name):
        started = time.perf_counter()
        await DBOS.send_async(name, "now", "go")
        return await woken[name] - started

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(start(), loop).result()
    for name in woken:
        yield asyncio.run_coroutine_threadsafe(once(name), loop).result()


if __name__ == "__main__":
    samples = {"langgraph": langgraph, "in-toto": in_toto, "dbos": dbos}[sys.argv[1]](*sys.argv[2:])
    for _ in sys.stdin:
        print(next(samples) * 1000, flush=True)
