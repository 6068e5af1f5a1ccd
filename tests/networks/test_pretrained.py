import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from rotax.config.planning import make_plan
from rotax.errors import UserError
from rotax.networks.encoders import ENCODERS, build_encoder
from rotax.networks.weights import pretrained_variables, weights_file


def network(name, size, weights=""):
    chosen = {"network.name": name, "network.image_size": size, "network.weights": weights}
    return make_plan({"method.name": "knn"}, chosen).method.network


def torch_resnet(torch, path, pixels):
    functional = torch.nn.functional
    tensors = {name: torch.tensor(value) for name, value in safetensors.numpy.load_file(path).items()}

    def layer(x, conv, norm, stride):
        kernel = tensors[f"{conv}.weight"]
        statistics = (tensors[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[2] // 2), *statistics)

    x = functional.max_pool2d(layer(pixels, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{name}.downsample.0.weight" in tensors else 1
        inner = layer(layer(x, f"{name}.conv1", f"{name}.bn1", stride).relu(), f"{name}.conv2", f"{name}.bn2", 1)
        x = (inner + (layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x)).relu()
    return {"features": x.mean((2, 3))}


def torch_transformer(name, pixels):
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(ENCODERS[name].weights.repository)
    outputs = model(
        pixels, output_hidden_states=True, **({"interpolate_pos_encoding": True} if name == "vit-base" else {})
    )
    centred = [each - each.mean(-1, keepdim=True) for each in outputs.hidden_states[3:7]]
    middle, tokens = sum(each / each.norm(dim=-1, keepdim=True) for each in centred), outputs.last_hidden_state
    return {"features": tokens[:, 0], "patches": tokens[:, 1:], "middle_patches": middle[:, 1:]}


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18", 128),
        ("resnet18", 50),
        pytest.param("dinov2-small", 224, marks=pytest.mark.slow),
        ("dinov2-small", 70),
        pytest.param("vit-base", 64, marks=pytest.mark.slow),
    ],
)
def test_features_match_pytorch(rng, name, size):
    torch = pytest.importorskip("torch")
    try:
        path = weights_file(name)
    except UserError:
        pytest.skip(f"The weights of {name} are neither cached nor within reach.")
    images, source = rng.random((1, size, size, 3), np.float32), build_encoder(network(name, size))
    pixels = torch.tensor((images - source.mean) / source.std).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = torch_resnet(torch, path, pixels) if name == "resnet18" else torch_transformer(name, pixels)
    ours = jax.jit(source.apply)(pretrained_variables(network(name, size)), images)
    for output, reference in expected.items():
        difference = np.ravel(ours[output]) - reference.numpy().ravel()
        assert np.linalg.norm(difference) < 1e-3 * np.linalg.norm(reference.numpy())


def test_with_no_network_the_message_says_what_to_fetch(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match=r"facebook/dinov2-small/resolve/[0-9a-f]{40}/model.safetensors.*--weights"):
        weights_file("dinov2-small")


def test_a_download_is_of_the_pinned_revision_and_must_have_its_checksum(monkeypatch, resnet_weights):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, revision: asked.append(revision) or resnet_weights
    )
    with pytest.raises(UserError, match="wrong checksum"):
        weights_file("resnet18")
    assert len(asked[0]) == 40


def test_wrong_weights_are_refused(resnet_weights, tmp_path):
    (tmp_path / "cut").write_bytes(resnet_weights.read_bytes()[:99_999])
    for name, path in (("dinov2-small", resnet_weights), ("resnet18", tmp_path / "cut")):
        with pytest.raises(UserError, match="does not hold the weights"):
            pretrained_variables(network(name, 56, str(path)))


def test_sizes_fit_the_patches():
    assert [network("dinov2-small", size).image_size for size in (0, 128, 8)] == [224, 126, 14]
