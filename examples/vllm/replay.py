"""Replays questions through vLLM, with exact and lossy blocks, into a file for `certify --scores`.

    kvkeep serve &
    python examples/vllm/replay.py examples/observatory examples/certification/questions.csv \
        scores.csv --policy quant:k8v8 quant:k4v4 quant:k2v2
    kvkeep certify --scores scores.csv --engine vllm --risk 0.1 --confidence 0.9 --tolerance 0 \
        --out report
"""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

from vllm import LLM, SamplingParams


def replay(chats: list[Any], policy: str, arguments: argparse.Namespace) -> list[str]:
    settings = {"policy": policy} | ({"address": arguments.address} if arguments.address else {})
    engine = LLM(
        arguments.model,
        enable_prefix_caching=False,  # Or vLLM would answer from its own exact pages.
        kv_transfer_config={
            "kv_connector": "KVKeepConnector",
            "kv_connector_module_path": "kvkeep.vllm.connector",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": settings,
        },
        **arguments.engine,
    )
    try:
        # The first pass stores the context, in the background. A later one finds it.
        first_token = SamplingParams(max_tokens=1)
        for _ in range(10):
            if engine.chat(chats[0], first_token, use_tqdm=False)[0].num_cached_tokens:
                break
        results = engine.chat(chats, SamplingParams(temperature=0, max_tokens=32))
    finally:
        engine.llm_engine.engine_core.shutdown()
    if not all(result.num_cached_tokens for result in results):
        sys.exit("The sidecar did not serve every request. Is it up, and the context over a block?")
    return [result.outputs[0].text for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("context", type=Path, help="a folder of text files")
    parser.add_argument("questions", type=Path, help="CSV with the columns question and answer")
    parser.add_argument("scores", type=Path, help="the file to write")
    parser.add_argument("--policy", nargs="+", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--address", help="of the sidecar")
    parser.add_argument("--engine", type=json.loads, default={}, help="vLLM's arguments, in JSON")
    arguments = parser.parse_args()

    files = sorted(path for path in arguments.context.glob("[!.]*") if path.is_file())
    context = "\n".join(path.read_text("utf-8-sig") for path in files)
    with arguments.questions.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    chats = [[{"role": "user", "content": f"{context}\n{row['question']}"}] for row in rows]

    policies = ["full", *arguments.policy]
    answers = [replay(chats, policy, arguments) for policy in policies]
    with arguments.scores.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", *policies])
        for number, (row, *texts) in enumerate(zip(rows, *answers, strict=True)):
            table.writerow(
                [number, *(int(row["answer"].lower() in text.lower()) for text in texts)]
            )


if __name__ == "__main__":
    main()
