"""Runs the real program, and writes small model folders for it."""

import hashlib
import json
import math
import os
import pty
import random
import re
import signal
import struct
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXAMPLES = Path(__file__).parents[2] / "examples" / "observatory"
TIMEOUT_SECONDS = 600

TINY_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 49152,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
    "eos_token_id": 2,
}


class Kvkeep:
    """The program, with a default store of its own."""

    def __init__(self, program, environment, store):
        self.program = program
        self.environment = environment
        self.store = store

    def start(self, *arguments, **popen):
        streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        return Popen(
            [self.program, *words], env=self.environment, encoding="utf-8", **streams | popen
        )

    def run(self, *arguments, status=0, **popen):
        """Standard output and standard error."""
        return finish(self.start(*arguments, **popen), status)

    def json(self, *arguments, **popen):
        return json.loads(self.run(*arguments, "--json", **popen)[0])

    def refuses(self, *arguments, saying, status=1):
        """Checks for one line that holds all of `saying`, no result, and an unchanged store."""
        before = snapshot(self.store)
        out, err = self.run(*arguments, status=status)
        assert out == ""
        assert err.startswith("kvkeep: ") and err.count("\n") == 1, err
        for words in saying:
            assert words in err
        assert snapshot(self.store) == before


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


def accept_ctrl_c():
    """A shell has its background jobs, and so perhaps this test, ignore the signal."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def interrupt(kvkeep, arguments, at):
    """Presses Ctrl-C when the command's terminal shows the pattern `at`."""
    kvkeep.environment["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    process = kvkeep.start(*arguments, stderr=terminal, preexec_fn=accept_ctrl_c)
    os.close(terminal)
    shown = b""
    while not re.search(at, shown):
        shown += os.read(screen, 1024)
    process.send_signal(signal.SIGINT)
    finish(process, status=-signal.SIGINT)
    os.close(screen)


@contextmanager
def serving(kvkeep):
    server = kvkeep.start("serve", "--dram", "32MB", "--json")
    try:
        assert json.loads(server.stdout.readline())["listen"]
        yield
    finally:
        server.terminate()
        finish(server)


def snapshot(folder):
    """A hash of each file, or None if there is no such folder."""
    if not folder.exists():
        return None
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def tensor_shapes(config):
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    kv = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": [hidden],
        "self_attn.q_proj": [hidden, hidden],
        "self_attn.k_proj": [kv, hidden],
        "self_attn.v_proj": [kv, hidden],
        "self_attn.o_proj": [hidden, hidden],
        "post_attention_layernorm": [hidden],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
    }
    shapes = {"embed_tokens": [config["vocab_size"], hidden], "norm": [hidden]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in shapes.items()}


def write_random_weights(folder, seed):
    """bf16 values of either sign, from 1/8 to 1/2."""
    generator = random.Random(seed)
    high_bytes = bytes(0x3E | byte & 0x80 for byte in range(256))
    header, data = {}, bytearray()
    for name, shape in tensor_shapes(TINY_CONFIG).items():
        values = bytearray(generator.randbytes(2 * math.prod(shape)))
        values[1::2] = values[1::2].translate(high_bytes)
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
        data += values
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
