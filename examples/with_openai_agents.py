"""An OpenAI Agents SDK agent that can park and come back: `python with_openai_agents.py RUN TASK`, and again later.

It needs openai-agents, and MODEL set to a model's name.
"""

import asyncio
import os
import subprocess
import sys

from agents import Agent, AsyncOpenAI, OpenAIChatCompletionsModel, Runner, function_tool
from agents.mcp import MCPServerStdio

RUN, TASK = sys.argv[1:]
PROMPT = f"Your safepark run is {RUN}. Call resume_run if it exists, or else start_run. Your task: {TASK}"


@function_tool
def shell(command: str) -> str:
    """Run a shell command in the project."""
    # The variable makes whatever this starts the run's own, so a park stops it.
    environment = os.environ | {"SAFEPARK_RUN": RUN}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}exit {done.returncode}"


async def main() -> None:
    server = {"command": "safepark", "args": ["serve"], "env": dict(os.environ)}
    # A park, a gate or a wait can outlast the default limit of five seconds.
    async with MCPServerStdio(server, client_session_timeout_seconds=600) as safepark:
        model = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())
        agent = Agent(name="worker", model=model, tools=[shell], mcp_servers=[safepark])
        result = await Runner.run(agent, PROMPT, max_turns=200)
    print(result.final_output)


asyncio.run(main())
