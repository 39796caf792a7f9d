"""Times SmolLM2-135M in transformers: in its own float32 and bfloat16, and with its layers swapped.

Each variant runs in a process of its own, in alternation with the others, and counts its fastest run.
"""

import gc
import multiprocessing
import time
from typing import Any

import psutil
import torch
import transformers

from gguf_kernels.torch import swap

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VARIANTS = ["float32", "bfloat16", "Q8_0", "Q4_0"]
PROMPT, GENERATED, ROUNDS = 512, 32, 2


def measure(variant: str) -> tuple[float, float, float]:
    """Tokens a second of a prompt and of generation, and the resident megabytes that the model has added."""
    loader: Any = transformers.LlamaForCausalLM
    before = psutil.Process().memory_info().rss
    model = loader.from_pretrained(MODEL, dtype=torch.bfloat16 if variant == "bfloat16" else torch.float32)
    if variant.startswith("Q"):
        swap(model, variant)
    gc.collect()

    def rate(prompt: int, generated: int) -> float:
        ids, start = torch.arange(100, 100 + prompt)[None], time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), min_new_tokens=generated, max_new_tokens=generated)
        return max(prompt, generated) / (time.perf_counter() - start)

    generation = max(rate(1, GENERATED) for _ in range(3))
    memory = (psutil.Process().memory_info().rss - before) / 1e6
    return max(rate(PROMPT, 1) for _ in range(3)), generation, memory


def main() -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [[pool.apply(measure, (variant,)) for variant in VARIANTS] for _ in range(ROUNDS)]
    print(
        f"torch {torch.__version__} and transformers {transformers.__version__}, on {torch.get_num_threads()} threads"
    )
    for variant, runs in zip(VARIANTS, zip(*rounds, strict=True), strict=True):
        prompt, generation, memory = map(max, zip(*runs, strict=True))
        print(f"  {variant:9} prompt {prompt:5.0f} tokens/s, generation {generation:5.1f} tokens/s, {memory:4.0f} MB")


if __name__ == "__main__":
    main()
