"""sentence-transformers, through Optimum, on the execution provider.

It needs PyTorch and downloads MiniLM, so only `.ci/run optimum` names this file.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PROVIDER = "TilewrightExecutionProvider"
SENTENCES = [
    "A cat sits on the mat.",
    "Compilers turn a whole model into one program, which then serves every batch size.",
    "Hello",
]


def test_sentence_transformers_gives_pytorchs_embeddings(tilewright, tmp_path):
    eager = SentenceTransformer(MODEL, device="cpu")
    eager.save(str(tmp_path))
    exported = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (tmp_path / "model.onnx").symlink_to(exported)

    onnxruntime.register_execution_provider_library("tilewright", tilewright.provider_library())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    arguments = {"provider": PROVIDER, "session_options": options}
    ours = SentenceTransformer(str(tmp_path), device="cpu", backend="onnx", model_kwargs=arguments)

    assert ours[0].auto_model.providers[0] == PROVIDER
    for batch in (SENTENCES, SENTENCES[:1], SENTENCES[2:]):
        np.testing.assert_allclose(ours.encode(batch), eager.encode(batch), atol=1e-5)
