"""The default backend: onnxruntime on the CPU."""

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from app.embeddings.embedder import Embedder, Vectors
from app.embeddings.onnx_files import find_onnx_files


class OnnxEmbedder(Embedder):
    def __init__(self, model_name: str) -> None:
        files = find_onnx_files(model_name)
        self.model_name = model_name
        self._pools_first_token = files.pools_first_token
        self._tokenizer = Tokenizer.from_file(str(files.tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(files.max_tokens)
        self._session = onnxruntime.InferenceSession(
            str(files.graph), _options(), providers=["CPUExecutionProvider"]
        )
        self._input_names = [node.name for node in self._session.get_inputs()]
        self.dimensions = len(self._encode_one("warm up"))

    def _encode(self, texts: list[str]) -> Vectors:
        # An int8 graph scales its activations over the whole batch, so a text's vector would depend on
        # its neighbours, and a verdict on who computed it. One at a time needs no padding either.
        return np.stack([self._encode_one(text) for text in texts])

    def _encode_one(self, text: str) -> Vectors:
        tokens = self._tokenizer.encode(text)
        columns = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([columns[name]], dtype=np.int64) for name in self._input_names}
        states: Vectors = self._session.run(None, feed)[0][0]
        if states.ndim == 1:
            return states
        return np.array(states[0] if self._pools_first_token else states.mean(axis=0), dtype=np.float32)


def _options() -> onnxruntime.SessionOptions:
    """No thread pool, so nothing spins while idle. Callers bring their own threads and processes."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False
    options.log_severity_level = 3
    return options
