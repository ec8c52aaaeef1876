"""Opens an ONNX model in ONNX Runtime."""

from pathlib import Path
from typing import Any


def create_session(model: Path | bytes) -> Any:
    """Return a single-threaded CPU session: the networks are small, and idle threads would busy-wait."""
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise ModuleNotFoundError("running an ONNX file needs ONNX Runtime: pip install onnxruntime") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def open_session(path: Path) -> Any:
    """As `create_session`, for a user's file."""
    if not path.is_file():
        raise FileNotFoundError(f"the file {path} does not exist")
    try:
        return create_session(path)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        raise ValueError(f"{path} is not a usable ONNX file: {error}") from None
