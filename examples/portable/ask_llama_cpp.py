"""Answers from an exported slot: ask_llama_cpp.py TOKENIZER_JSON FILE QUESTION [URL]"""

import sys

from kvkeep.llama_cpp import Context
from kvkeep.portable import text_encoder

tokenizer, file, question, *url = sys.argv[1:]
reply = Context(file, text_encoder(tokenizer), *url).ask(question, temperature=0, n_predict=64)
print(reply["content"])
print(f"reused {reply['timings']['cache_n']} entries", file=sys.stderr)
