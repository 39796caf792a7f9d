import gguf
import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def write_model(tmp_path):
    """Writes arrays, or pairs of rows and their type, with the `gguf` package."""

    def write(tensors, name="model.gguf", architecture="llama"):
        writer = gguf.GGUFWriter(tmp_path / name, architecture)
        writer.add_block_count(1)
        writer.add_array("words", ["one", "two"])
        for tensor, values in tensors.items():
            rows, kind = values if isinstance(values, tuple) else (values, None)
            writer.add_tensor(tensor, rows, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / name

    return write
