"""The vLLM connector, which vLLM loads from kvkeep.vllm.connector.

Only that module, model and portable_worker import vLLM or PyTorch; the rest is tested without them.
"""
