"""A Claude Agent SDK agent that can park and come back: `python with_claude_agent_sdk.py RUN TASK`, and again later.

It needs claude-agent-sdk. Its shell jobs carry their conversation's id, so the run owns them with no more set-up.
"""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query

RUN, TASK = sys.argv[1:]
PROMPT = f"Your safepark run is {RUN}. Call resume_run if it exists, or else start_run. Your task: {TASK}"


async def main() -> None:
    options = ClaudeAgentOptions(
        mcp_servers={"safepark": {"command": "safepark", "args": ["serve"]}},
        allowed_tools=["Bash", "Edit", "Write", "mcp__safepark"],
    )
    async for message in query(prompt=PROMPT, options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


asyncio.run(main())
