"""What `--depth auto` and `--dtype auto` find for a judge, and why. The last line is JSON."""

import argparse
import asyncio
import json
import logging

from reward_service.judge import calibration
from reward_service.judge.config import JudgeConfig
from reward_service.judge.loading import CPU_MODEL, open_builds
from reward_service.judge.shelf import RECORDED, FolderShelf
from reward_service.judge.thresholds import find_thresholds

RECOMMENDED = [CPU_MODEL, "ibm-granite/granite-3.3-2b-instruct"]


class Notebook(dict):
    """A shelf that holds what this run uses."""

    async def measurement(self, key):
        return json.dumps(self[key]) if key in self else None

    async def keep_measurement(self, key, value):
        return json.dumps(self.setdefault(key, json.loads(value)))


async def measure(model, used):
    builds = await open_builds(JudgeConfig(device="cpu"), model)
    builds.shelves = [used, FolderShelf()]  # not the package's own record
    depth = await calibration.measure_depth(builds)
    layers, _ = await builds.limits()
    int8 = await calibration.passes(builds, depth, int8=True)
    builds.shelves = [FolderShelf()]  # Only the guard's thresholds are shipped, and not the answers behind them.
    guarded = [await find_thresholds(await builds.judge(depth, each), [used]) for each in sorted({False, int8})]
    return {"revision": builds.revision, "layers": layers, "depth": depth, "int8": int8, "guarded": all(guarded)}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("models", nargs="*", default=RECOMMENDED)
    parser.add_argument("--record", action="store_true", help="make these verdicts the ones that the package ships")
    options, used = parser.parse_args(), Notebook()
    logging.basicConfig(format="%(message)s")
    calibration.log.setLevel(logging.DEBUG)
    found = {model: asyncio.run(measure(model, used)) for model in options.models}
    if options.record:
        rows = ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in ({"judges": found} | used).items())
        RECORDED.write_text(f"{{\n{rows}\n}}\n")
    print(json.dumps(found))


if __name__ == "__main__":
    main()
