"""The arithmetic that `--profile-layers` counts, against PyTorch's own count."""

import pytest

pytestmark = pytest.mark.slow


def resnet50():
    import torch
    import torchvision

    return torchvision.models.resnet50(), torch.rand(2, 3, 224, 224)


def bert_base():
    import torch
    import transformers

    model = transformers.BertModel(transformers.BertConfig(attn_implementation="eager"))
    return model, torch.randint(1000, (1, 128))


@pytest.mark.parametrize("make", [resnet50, bert_base])
def test_the_count_is_within_two_percent(plugin, make):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model, sample = make()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(sample)
    torch.onnx.export(model, (sample,), "m.onnx", input_names=["x"], opset_version=18)
    (row,) = plugin.brief("--model m.onnx --no-accuracy --profile-layers")
    expected = counter.get_total_flops()
    in_layers = sum(layer.get("flops", 0) for layer in row["layers"])
    print(f"PyTorch {expected}, trtbench {row['work']['flops']:.0f}, in layers {in_layers:.0f}")
    assert row["work"]["flops"] == pytest.approx(expected, rel=0.02)
    assert in_layers == pytest.approx(expected, rel=0.02)
