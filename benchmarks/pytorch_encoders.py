"""The pretrained encoders in PyTorch: the ViTs as transformers runs them, and ResNet-18 with its batch norms folded."""

import dataclasses
from collections.abc import Callable

import numpy as np
import safetensors.numpy
import torch
from pytorch_networks import ResNet, device_peak, from_flax
from timing import Workload
from torch import Tensor
from transformers import Dinov2Config, Dinov2Model, ViTConfig, ViTModel

from rotax.networks import conversion
from rotax.networks.encoders import NetworkSettings, build_encoder
from rotax.networks.weights import weights_file

BATCH_SIZES = {"cpu": 8, "cuda": 128}


def _encoder(network: NetworkSettings, device: str) -> Callable[[Tensor], Tensor]:
    name, path = network.name, weights_file(network.name, network.weights)
    if name == "resnet18":
        resnet = ResNet(
            dataclasses.replace(network, name="resnet", width=64, depth=2, stages=4, stem="imagenet")
        ).eval()
        resnet.load_state_dict(from_flax(*conversion.resnet(safetensors.numpy.load_file(path), 0).values()))
        resnet.fold_batch_norms()
        return resnet.to(device, memory_format=torch.channels_last)
    # rotax downloads the weights alone, so the shapes are given here.
    if name == "dinov2-small":
        shapes = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        dinov2 = Dinov2Model.from_pretrained(path.parent, config=shapes).to(device)
        return lambda pixels: dinov2(pixels).last_hidden_state[:, 0]
    vit = ViTModel.from_pretrained(path.parent, config=ViTConfig(), add_pooling_layer=False).to(device)
    return lambda pixels: vit(pixels).last_hidden_state[:, 0]


def workload(
    network: NetworkSettings, images: np.ndarray, device: str, precision: str = "float32", compiled: bool = False
) -> Workload:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # rotax encodes in full float32, as PyTorch's matrix products do.
    encode, source = _encoder(network, device), build_encoder(network)
    encode = torch.compile(encode) if compiled else encode
    mean, std = (torch.tensor(values, device=device).view(1, 3, 1, 1) for values in (source.mean, source.std))
    batches = torch.from_numpy(images).permute(0, 3, 1, 2).split(BATCH_SIZES[device])

    @torch.inference_mode()
    @torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16")
    def repeat(count: int) -> np.ndarray:
        for _ in range(count):
            features = torch.cat([encode((batch.to(device) / 255 - mean) / std) for batch in batches]).cpu()
        return features.float().numpy()

    return Workload(repeat, device_peak)
