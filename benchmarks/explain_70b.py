"""Explain an 80-layer, 70B-parameter decoder that has no weights: `python explain_70b.py`.

Prints the CPU time of `sot.explain` beside that of one plain pass on the meta device, and the
memory that it takes. A plain pass over two layers comes first, to load the meta kernels.
"""

import gc
import resource
import time

import torch
import transformers

import sot

TOKENS = 2048


def llama(layers):
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=8192,
        intermediate_size=28672,
        num_attention_heads=64,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
    )
    with torch.device("meta"):
        return transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()


def timed(action):
    gc.collect()
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    on_meta = torch.empty(1, TOKENS, dtype=torch.int64, device="meta")
    on_cuda = sot.spec((1, TOKENS), "int64", library="torch", device="cuda")
    llama(2)(on_meta)
    model = llama(80)
    before = peak_megabytes()
    explaining, report = timed(lambda: sot.explain(model)(on_cuda))
    memory = peak_megabytes() - before
    plain = min(timed(lambda: model(on_meta))[0] for _ in range(3))
    assert report.complete, report
    print(f"{model.num_parameters() / 1e9:.1f}B parameters, {TOKENS:,} tokens")
    print(report)
    print(f"plain pass on the meta device: {plain:.2f} s")
    print(f"sot.explain, first call: {explaining:.2f} s ({explaining / plain:.2f} times that)")
    print(f"peak memory grew by {memory:.0f} MB")


if __name__ == "__main__":
    main()
