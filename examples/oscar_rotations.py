"""Turns OSCAR's published rotations into one file for `kvkeep calibrate --rotations`.

    oscar_rotations.py K_ROTATION.pt V_ROTATION.pt OUT.safetensors

It needs torch and safetensors.
"""

import sys

import torch
from safetensors.torch import save_file

if len(sys.argv) != 4:
    sys.exit(__doc__)
tensors = {
    f"{plane}.{layer}": entry["rotation"].to(torch.float32).contiguous().clone()
    for plane, path in zip(["keys", "values"], sys.argv[1:3], strict=True)
    for layer, entry in torch.load(path, map_location="cpu", weights_only=True)["layers"].items()
}
save_file(tensors, sys.argv[3])
