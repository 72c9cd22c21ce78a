"""Chat with SmolLM2-135M, after `pip install torch transformers onnxruntime-genai onnxscript`."""

import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import torch
from transformers import AutoTokenizer, TextStreamer, TopKLogitsWarper

import tilewright

SOURCE, FOLDER = "HuggingFaceTB/SmolLM2-135M-Instruct", Path("smol-onnx")
LONGEST_REPLY, TEMPERATURE, TOP_K = 256, 0.3, TopKLogitsWarper(40)

if not (FOLDER / "model.onnx").exists():  # The first run exports it from the model hub.
    builder = distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models/builder.py")
    options = f"-m {SOURCE} -o {FOLDER} -c {FOLDER}/hub -p fp32 -e cpu"
    command = [sys.executable, builder, *options.split(), "--extra_options", "hf_token=false"]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)

tokenizer = AutoTokenizer.from_pretrained(SOURCE)
model = tilewright.load(FOLDER / "model.onnx")
state = model.new_state()  # The KV cache.
messages, held = [], []  # `held` are the tokens that the state has seen.


def next_token(tokens):
    """Runs only the tokens that are new to the state, and samples the one after them."""
    same = 0
    while same < min(len(held), len(tokens) - 1) and held[same] == tokens[same]:
        same += 1
    state.rewind(len(held) - same)  # A reply may be tokenised anew in another way.
    held[:] = tokens
    inputs = {"input_ids": [tokens[same:]], "attention_mask": [[1] * len(tokens)]}
    logits = torch.tensor(model.run(inputs, state=state, last=1)["logits"][0])
    return int(torch.multinomial((TOP_K(None, logits) / TEMPERATURE).softmax(-1), 1))


print("> ", end="", flush=True)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    reply, streamer = [], TextStreamer(tokenizer, skip_special_tokens=True)
    while len(reply) < LONGEST_REPLY and tokenizer.eos_token_id not in reply:
        reply.append(next_token(prompt + reply))
        streamer.put(torch.tensor(reply[-1:]))
    streamer.end()
    text = tokenizer.decode(reply, skip_special_tokens=True)
    messages.append({"role": "assistant", "content": text})
    print("> ", end="", flush=True)
