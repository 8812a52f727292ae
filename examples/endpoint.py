"""Asks a named context two questions with OpenAI's client (pip install openai).

build/kvkeep compress examples/observatory --name observatory \\
    --model HuggingFaceTB/SmolLM2-135M-Instruct
export KVKEEP_TOKEN=$(openssl rand -hex 16)
build/kvkeep serve --http 127.0.0.1:8000 &
OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=$KVKEEP_TOKEN python3 examples/endpoint.py
"""

import os

from openai import OpenAI

# The address is required: the client's default would send the key and the questions to OpenAI.
client = OpenAI(base_url=os.environ["OPENAI_BASE_URL"])
print("models:", *(model.id for model in client.models.list()))

messages = []
for question in ["What is the name of the observatory's cat?", "Say that name again."]:
    print(">", question)
    messages.append({"role": "user", "content": question})
    answer = ""
    for chunk in client.chat.completions.create(
        model="observatory",
        messages=messages,
        max_tokens=40,
        stream=True,
        stream_options={"include_usage": True},
    ):
        if chunk.usage:
            cached = chunk.usage.prompt_tokens_details.cached_tokens
            print(f"\n({cached} of the prompt's {chunk.usage.prompt_tokens} tokens were cached)")
        elif piece := chunk.choices[0].delta.content:
            print(piece, end="", flush=True)
            answer += piece
    messages.append({"role": "assistant", "content": answer})
