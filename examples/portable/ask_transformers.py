"""Answers from an exported context: ask_transformers.py MODEL FILE QUESTION"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import cached_file

from kvkeep.portable import text_encoder
from kvkeep.transformers import Context

name, file, question = sys.argv[1:]
model = AutoModelForCausalLM.from_pretrained(name)
context = Context(file, model, text_encoder(cached_file(name, "tokenizer.json")))

inputs = context.inputs(question)
output = model.generate(**inputs, max_new_tokens=64, do_sample=False)
answer = output[0, inputs["input_ids"].shape[1] :]
print(AutoTokenizer.from_pretrained(name).decode(answer, skip_special_tokens=True))
