"""The layers, against PyTorch's own on the decoded weights. `cargo xtask python torch` runs these."""

import copy
import io

import gguf
import pytest
import torch
import transformers
from torch import nn

import gguf_kernels as gk
from gguf_kernels.torch import Embedding, Linear, swap


def network():
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Embedding(50, 256), nn.Linear(256, 96), nn.Linear(96, 20), nn.Linear(20, 256), nn.Linear(256, 50)
    )
    layers[4].weight = layers[0].weight
    return layers


def distance(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_the_layers_give_torchs_results_in_the_inputs_type(dtype):
    torch.manual_seed(0)
    rows = gk.quantize(torch.randn(40, 64), "Q5_0")
    values = torch.from_numpy(gguf.dequantize(rows, gguf.GGMLQuantizationType.Q5_0))
    w, bias, x = gk.Weights(rows, "Q5_0"), torch.randn(40), torch.randn(64, 3, 2).to(dtype).permute(2, 1, 0)
    y = Linear(w, bias, precision="exact")(x)
    assert y.dtype == dtype
    assert distance(y.double(), x.double() @ values.double().T + bias) < max(torch.finfo(dtype).eps, 1e-6)
    ids = torch.tensor([[3, 39], [0, 3]])
    assert torch.equal(Embedding(w).to(dtype)(ids), values[ids].to(dtype))


def test_a_swap_keeps_ties_and_gives_rows_that_do_not_fit_the_fallback_or_leaves_them():
    original, ids = network(), torch.arange(50)
    model = swap(network(), "Q6_K")
    assert [layer.weights.format if hasattr(layer, "weights") else None for layer in model] == [
        "Q6_K",
        "Q6_K",
        "Q8_0",
        None,
        "Q6_K",
    ]
    assert model[0].weights is model[4].weights
    assert distance(model(ids), original(ids)) < 0.05


def test_named_weights_replace_their_layers_and_a_wrong_shape_replaces_none():
    model, ones = network(), gk.Weights(torch.ones(96, 256).numpy(), "F32")
    with pytest.raises(ValueError, match=r"2\.weight has the shape \(20, 96\)"):
        swap(model, {"1.weight": ones, "2.weight": ones})
    assert type(model[1]) is nn.Linear
    assert [type(layer) for layer in swap(model, {"1.weight": ones})][:3] == [nn.Embedding, Linear, nn.Linear]
    with pytest.raises(ValueError, match=r"no nn\.Linear"):
        swap(model, {"other.weight": ones})


def test_asking_for_gradients_is_an_error():
    result = swap(network(), "Q8_0")(torch.arange(3))
    with pytest.raises(RuntimeError, match="for inference, and has no gradients"):
        result.sum().backward()


def test_a_swapped_model_is_saved_and_copied_whole():
    model, other, file, ids = swap(network(), "Q4_0"), swap(network(), "Q8_0"), io.BytesIO(), torch.arange(9)
    torch.save(model.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(other(ids), model(ids))
    assert torch.equal(copy.deepcopy(model)(ids), model(ids))


@pytest.mark.filterwarnings("default")
def test_smollm2_answers_in_transformers_as_it_does_in_float32():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    expected = model.generate(**prompt, max_new_tokens=2, do_sample=False)
    assert "Paris" in tokenizer.decode(expected[0])
    assert torch.equal(swap(model, "Q8_0").generate(**prompt, max_new_tokens=2, do_sample=False), expected)
