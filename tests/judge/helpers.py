import asyncio
from contextlib import suppress

import psutil


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def running(processes):
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def family(parent, python):
    """The keeper under `parent` that runs `python`, then the server, then the server's workers."""
    for keeper in parent.children():
        with suppress(psutil.NoSuchProcess):
            if python in keeper.cmdline():
                return [keeper, *keeper.children(recursive=True)]
    return []
