"""Write a Llama of four layers with random weights. Usage: tiny_model.py FILE"""

import sys

import gguf
import numpy as np

WIDTH, FEED_FORWARD, LAYERS, HEADS, KEY_HEADS = 256, 512, 4, 4, 2
KEY_WIDTH = WIDTH * KEY_HEADS // HEADS
TOKENS = {
    "<unk>": gguf.TokenType.UNKNOWN,
    "<s>": gguf.TokenType.CONTROL,
    "</s>": gguf.TokenType.CONTROL,
    **{f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)},
}
LAYER = {
    "attn_norm": (WIDTH,),
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KEY_WIDTH, WIDTH),
    "attn_v": (KEY_WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_norm": (WIDTH,),
    "ffn_gate": (FEED_FORWARD, WIDTH),
    "ffn_up": (FEED_FORWARD, WIDTH),
    "ffn_down": (WIDTH, FEED_FORWARD),
}
SHAPES = {
    "token_embd": (len(TOKENS), WIDTH),
    "output_norm": (WIDTH,),
    "output": (len(TOKENS), WIDTH),
    **{f"blk.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in LAYER.items()},
}

model = gguf.GGUFWriter(sys.argv[1], "llama")
model.add_context_length(512)
model.add_embedding_length(WIDTH)
model.add_feed_forward_length(FEED_FORWARD)
model.add_block_count(LAYERS)
model.add_head_count(HEADS)
model.add_head_count_kv(KEY_HEADS)
model.add_rope_dimension_count(WIDTH // HEADS)
model.add_layer_norm_rms_eps(1e-5)
model.add_tokenizer_model("llama")
model.add_token_list(list(TOKENS))
model.add_token_types(list(TOKENS.values()))
model.add_token_scores([0.0] * len(TOKENS))

random = np.random.default_rng(0)
for name, shape in SHAPES.items():
    weights = random.normal(0, 0.02, shape).astype(np.float32)
    # llama.cpp multiplies Q8_0 matrices with kernels of its own, and so needs no rocBLAS.
    kind = gguf.GGMLQuantizationType.Q8_0 if len(shape) == 2 else gguf.GGMLQuantizationType.F32
    model.add_tensor(f"{name}.weight", gguf.quantize(weights, kind), raw_dtype=kind)

model.write_header_to_file()
model.write_kv_data_to_file()
model.write_tensors_to_file()
model.close()
