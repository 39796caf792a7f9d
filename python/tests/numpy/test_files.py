"""Files that the `gguf` package wrote, and files that it must read."""

import gc

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gguf_kernels as gk

UP = "blk.0.ffn_up.weight"


@pytest.fixture
def floats(write_model, rng):
    values = {name: rng.standard_normal((32, 256), np.float32) for name in (UP, "blk.0.ffn_gate.weight")}
    return write_model(values | {"output_norm.weight": np.ones(256, np.float32)})


def test_a_model_gives_its_tensors_with_their_scales_and_outlives_its_handle(write_model, rng):
    rows = gguf.quantize(rng.standard_normal((8, 64), np.float32), Type.Q8_0)
    tensors = {UP: (rows, Type.Q8_0), "blk.0.ffn_up.scale": np.float32([2]), "ids": np.int32([1, 2])}
    model = gk.open(write_model(tensors, "a modèl.gguf"))
    assert (list(model), "ids" in model, 0 in model) == ([UP], False, False)
    assert (model.metadata["llama.block_count"], model.metadata["words"]) == (1, ["one", "two"])
    w = model[UP]
    assert (w is model[UP], w.format, w.shape, w.scale) == (True, "Q8_0", (8, 64), (2.0,))
    assert np.array_equal(w.dequantize(), 2 * gguf.dequantize(rows, Type.Q8_0))
    view = w.rows[1:]
    del model, w
    gc.collect()
    assert np.array_equal(view, rows[1:])
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_a_missing_file_a_damaged_one_and_a_missing_tensor_are_told_apart(floats, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        gk.open(tmp_path / "absent.gguf")
    (tmp_path / "cut.gguf").write_bytes(floats.read_bytes()[:-2000])
    with pytest.raises(ValueError, match=r"cut\.gguf"):
        gk.open(tmp_path / "cut.gguf")
    with pytest.raises(KeyError, match="absent"):
        gk.open(floats)["absent"]


def test_a_whole_file_is_quantised_with_progress(floats, tmp_path):
    steps, path = [], tmp_path / "small.gguf"
    report = gk.quantize_file(floats, path, "Q4_K_M", overrides={"gate": Type.Q8_0}, progress=steps.append)
    written = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    assert report.formats == {name: tensor.tensor_type.name for name, tensor in written.items()}
    assert (sorted(report.formats.values()), report.file_bytes) == (["F32", "Q4_K", "Q8_0"], path.stat().st_size)
    assert np.allclose(gguf.dequantize(written[UP].data, Type.Q4_K), gk.open(floats)[UP].rows, atol=0.3)
    assert {step.tensor for step in steps} == set(written)
    assert steps[0].bytes_done < steps[-1].bytes_done <= steps[-1].bytes
    with pytest.raises(ValueError, match="requantize=True"):
        gk.quantize_file(path, tmp_path / "smaller.gguf", format="Q4_0")


def test_an_exception_in_the_progress_function_leaves_the_old_file(floats, tmp_path):
    (path := tmp_path / "old.gguf").write_text("old")
    with pytest.raises(ZeroDivisionError):
        gk.quantize_file(floats, path, format="Q4_0", progress=lambda step: 1 / (step.bytes_done == 0))
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


def test_an_unknown_architecture_is_a_warning(write_model, tmp_path):
    path = write_model(
        {UP: np.ones((32, 256), np.float32), "odd.weight": np.ones((32, 256), np.float32)}, architecture="novel"
    )
    with pytest.warns(UserWarning, match="novel") as warnings:
        assert gk.quantize_file(path, tmp_path / "out.gguf", "Q8_0").formats["odd.weight"] == "F32"
    assert warnings[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ValueError, "either a mix or a format"),
        ({"mix": "Q9"}, ValueError, "is no mix"),
        ({"mix": Type.Q4_K}, TypeError, "pass `format=`"),
        ({"format": "IQ2_XS"}, ValueError, "needs importance"),
        ({"format": "Q4_0", "overrides": {"(": "Q8_0"}}, ValueError, "no regular expression"),
        ({"format": "Q4_0", "importance": "absent.dat"}, FileNotFoundError, "absent"),
    ],
)
def test_bad_options_write_nothing(options, error, words, floats, tmp_path):
    with pytest.raises(error, match=words):
        gk.quantize_file(floats, tmp_path / "out.gguf", **options)
    assert list(tmp_path.iterdir()) == [floats]
