"""Write SmolLM2-135M as a float32 GGUF file, for llama.cpp to quantise."""

import argparse
import json
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path: Path) -> None:
    config, tokenizer = (
        json.loads(Path(hf_hub_download(SOURCE, name)).read_text())
        for name in ("config.json", "tokenizer.json")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(SOURCE, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring features, where the original pairs the two halves.
            by_half = weights.reshape(count, 2, -1, weights.shape[1])
            weights = by_half.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    write_gguf(parser.parse_args().file)
