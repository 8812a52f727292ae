"""Asks vLLM about a portable context. docs/portable.md shows how to make the file.

python examples/vllm/portable.py observatory.safetensors "What is the name of the cat?"
"""

import argparse
import json

from vllm import LLM, SamplingParams

from kvkeep.engines.identity import model_folder
from kvkeep.portable import read_context, text_encoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="from kvkeep export --format safetensors")
    parser.add_argument("question")
    parser.add_argument("--engine", type=json.loads, default={}, help="vLLM's arguments, in JSON")
    arguments = parser.parse_args()

    context = read_context(arguments.file).description
    model, _, revision = context.model.partition("@")
    engine = LLM(
        model,
        revision=revision or None,
        kv_transfer_config={
            "kv_connector": "KVKeepPortableConnector",
            "kv_connector_module_path": "kvkeep.vllm.connector",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "fail",
            "kv_connector_extra_config": {"contexts": [arguments.file]},
        },
        **arguments.engine,
    )
    encode = text_encoder(model_folder(model, revision or None) / "tokenizer.json")
    prompt = context.ids + context.question_ids(arguments.question, encode)
    sampling = SamplingParams(temperature=0, max_tokens=64, stop_token_ids=context.stop_ids)
    (result,) = engine.generate({"prompt_token_ids": prompt}, sampling, use_tqdm=False)
    print(result.outputs[0].text)
    print(f"{result.num_cached_tokens} loaded entries stood for {context.tokens} tokens")


if __name__ == "__main__":
    main()
