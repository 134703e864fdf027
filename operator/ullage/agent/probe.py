"""The process that calls the driver: a line on its input asks for a report on its output."""

import sys
from pathlib import Path

from ullage.agent.nvml import sample

if __name__ == "__main__":
    for _ in sys.stdin:
        print(sample(Path(sys.argv[1])).model_dump_json(exclude_none=True), flush=True)
