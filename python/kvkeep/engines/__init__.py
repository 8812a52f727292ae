"""What the vLLM connector and the SGLang back end share. docs/engines.md is their guide."""
