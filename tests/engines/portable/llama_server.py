"""Runs llama-server on a subject's weights."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import gguf


def write_gguf(subject):
    path = subject.scratch / "model.gguf"
    if path.exists():
        return path
    config = subject.model.config
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokenizer = json.loads((subject.folder / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(tokenizer["vocab"], key=tokenizer["vocab"].get))
    writer.add_token_merges(tokenizer["merges"])
    writer.add_eos_token_id(2)

    architecture = gguf.MODEL_ARCH[config.model_type.upper()]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, tensor in subject.model.named_parameters():
        if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
            tensor = (
                tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        tensor = tensor.detach().half() if tensor.ndim == 2 else tensor.detach()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def call(url, body=None):
    with urllib.request.urlopen(url, None if body is None else json.dumps(body).encode()) as reply:
        return json.load(reply)


@contextmanager
def serving(subject, *flags):
    """Gives the address. The slots are in the subject's scratch folder."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["llama-server", "-m", write_gguf(subject), "--slot-save-path", subject.scratch]
    words += ["--port", str(port), "-c", "2048", "-t", "1", "--no-warmup", *flags]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(words) as server:
        try:
            while True:
                assert server.poll() is None
                with suppress(OSError):
                    call(f"{url}/health")
                    break
                time.sleep(0.1)
            yield url
        finally:
            server.kill()
