"""A pretrained timm model with its own ImageNet head, as a model of one state."""

from collections import Counter

from torch import nn

from adbic_models.backbones.architectures import timm_model, timm_preprocessing
from adbic_models.backbones.last_layers import as_array
from adbic_models.backbones.network import Network
from adbic_models.backbones.pytorch import TorchBackbone
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.errors import AdbicError


def imagenet_model(name: str, weights: str | None = None) -> Model:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    preprocessing = timm_preprocessing(name)
    whole = timm_model(name, weights or True, preprocessing.size)
    head, subset = whole.get_classifier(), infer_imagenet_subset(whole)
    if weights and not subset and whole.num_classes:
        raise AdbicError(
            f"{weights}: its head has {whole.num_classes} classes, not ImageNet's; "
            "name them with: adbic import --tool timm --classes FILE"
        )
    if not subset or not isinstance(head, nn.Linear):
        raise AdbicError(f"{name}: has no linear ImageNet head; give it classes with adbic train")
    whole.reset_classifier(0)
    network = Network(name, "linear", preprocessing, body=(whole, head.in_features))

    info = ImageNetInfo(subset)
    words = {key: info.label_name_to_description(key).split(",")[0] for key in info.label_names()}
    uses = Counter(words.values())
    names = [word if uses[word] == 1 else f"{word} ({key})" for key, word in words.items()]
    layer = Readout(as_array(head.weight), as_array(head.bias))
    return Model.imported(TorchBackbone(network.eval()), layer, [names])
