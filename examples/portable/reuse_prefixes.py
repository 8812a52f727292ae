"""Run it twice beside `kvkeep serve`: reuse_prefixes.py MODEL TEXT_FILE"""

import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from kvkeep.transformers import PrefixCache

name, file = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
prefixes = PrefixCache(AutoModelForCausalLM.from_pretrained(name))

inputs = tokenizer(Path(file).read_text(encoding="utf-8-sig"), return_tensors="pt")
output = prefixes.generate(**inputs, max_new_tokens=32, do_sample=False)
length = inputs["input_ids"].shape[1]
print(tokenizer.decode(output[0, length:]))
print(f"reused {prefixes.cached_tokens} of {length} tokens", file=sys.stderr)
