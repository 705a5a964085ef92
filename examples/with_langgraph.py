"""A LangGraph agent that can park and come back: `python with_langgraph.py RUN TASK`, and the same again later.

It needs langchain, langchain-mcp-adapters and langchain-openai, and MODEL set to a model's name.
"""

import asyncio
import os
import subprocess
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools

RUN, TASK = sys.argv[1:]
PROMPT = f"Your safepark run is {RUN}. Call resume_run if it exists, or else start_run. Your task: {TASK}"


def shell(command: str) -> str:
    """Run a shell command in the project."""
    # The variable makes whatever this starts the run's own, so a park stops it.
    environment = os.environ | {"SAFEPARK_RUN": RUN}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}exit {done.returncode}"


async def main() -> None:
    server = {"transport": "stdio", "command": "safepark", "args": ["serve"], "env": dict(os.environ)}
    # One session throughout. `get_tools()` starts a server for each call, which forgets the attempt that it opened.
    async with MultiServerMCPClient({"safepark": server}).session("safepark") as session:
        agent = create_agent(f"openai:{os.environ['MODEL']}", [shell, *await load_mcp_tools(session)])
        result = await agent.ainvoke({"messages": [PROMPT]})
    print(result["messages"][-1].content)


asyncio.run(main())
