"""Run by vLLM's interpreter: builds models on the meta device and counts their parameters.

Reads {name: config} from the first file, and writes each config as Transformers saves it, with
its count, to the second.
"""

import json
import sys
from pathlib import Path

import torch
import transformers


def count(stated):
    config = transformers.AutoConfig.for_model(**stated)
    is_multimodal = getattr(config, "vision_config", None) is not None
    builder = "AutoModelForImageTextToText" if is_multimodal else "AutoModelForCausalLM"
    with torch.device("meta"):
        model = getattr(transformers, builder).from_config(config)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return {"saved": config.to_json_string(), "parameters": parameters}


def main(questions, answers):
    counted = {}
    for name, stated in json.loads(questions.read_text()).items():
        try:
            counted[name] = count(stated)
        except Exception as error:
            counted[name] = {"error": f"{type(error).__name__}: {error}"[:300]}
    answers.write_text(json.dumps(counted))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
