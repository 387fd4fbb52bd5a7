"""Step many agents at once. The server holds each one's memory, and batches their steps.

    snoek serve examples/agents
    python examples/recurrent_agents.py

Each agent sees its goal only at the first step, so it arrives only if its own memory is kept.
"""

import argparse
import asyncio

import numpy as np

from snoek_client import AsyncClient

STEPS = 20


async def distance_left(client: AsyncClient, goal: np.ndarray) -> float:
    position = np.zeros((1, 2), np.float32)
    async with client.sequence("seeker") as agent:
        for step in range(STEPS):
            seen = goal if step == 0 else np.zeros_like(goal)
            position += (await agent.infer({"goal": seen, "position": position}))["move"]
    return float(np.linalg.norm(goal - position))


async def main(server: str, agents: int) -> None:
    goals = np.random.default_rng(0).uniform(-5, 5, (agents, 1, 2))
    async with AsyncClient(server) as client:
        left = await asyncio.gather(*(distance_left(client, goal) for goal in goals))
    print(f"{sum(x < 0.01 for x in left)} of {agents} agents reached their goals in {STEPS} steps.")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--agents", type=int, default=200)
parser.add_argument("--server", default="localhost:8001")
asyncio.run(main(**vars(parser.parse_args())))
