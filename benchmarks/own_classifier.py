"""New classes for a classifier that was trained elsewhere, beside weight imprinting.

python benchmarks/own_classifier.py flowers IMAGENET_PHOTOS FLOWERS WORK
python benchmarks/own_classifier.py grocery GROCERY WORK
"""

from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional as F

from adbic.cli.terminal import columns
from adbic_export.exporter import export_model
from adbic_models.corrections.choice import choose_correction
from adbic_models.heads.statistics import measure
from adbic_models.imported.importing import imagenet_model
from adbic_models.readout import Readout, unit_length
from adbic_runtime.imaging.folders import class_folders
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.imaging.reader import read_image
from adbic_trainers import Learner, import_model

BACKBONE = "mobilenetv3_large_100.ra_in1k"
RULE = Preprocessing(224, 256, "bicubic")
OLD_GROCERIES, EPOCHS, BATCH = 61, 4, 32


def features_of(learner, files, names):
    """Features and labels. A class's label is its place in `names`."""
    paths = [(path, label) for label, name in enumerate(names) for path in files.get(name, ())]
    features = np.array([learner.features(path) for path, _ in paths])
    return features, np.array([label for _, label in paths])


def imprinted(layer, features, labels):
    """Qi et al. 2018: a new row is its class's mean, as long as the old rows are."""
    rows = unit_length(measure(features, labels).means)
    rows *= np.linalg.norm(layer.weight, axis=1).mean()
    bias = np.full(len(rows), layer.bias.mean())
    return Readout(np.concatenate([layer.weight, rows]), np.append(layer.bias, bias))


def taught(model, *images, **how):
    learner = Learner.load(model)
    for each in images:
        learner.learn(each, **how)
    return choose_correction(learner.model).readout


def compared(model, new, old_test, new_test, others):
    """Top-1 of the old classes, the new ones, and all test photos, for each way of joining them."""
    learner, names = Learner.load(model), sorted(new)
    layer, old = learner.model.head.readout, len(learner.class_names)
    learned, (features, labels) = (features_of(learner, each, names) for each in (new, new_test))
    months = [{name: new[name] for name in part} for part in np.array_split(names, 4)]
    layers = {
        "weight imprinting": imprinted(layer, *learned),
        "adbic": taught(model, new),
        "adbic, in four steps": taught(model, *months),
        **others,
    }
    right = {
        key: (each(old_test[0]).argmax(1) == old_test[1], each(features).argmax(1) == old + labels)
        for key, each in layers.items()
    }
    alone = measure(*learned).discriminant()(features).argmax(1) == labels
    right = {"each alone": (layer(old_test[0]).argmax(1) == old_test[1], alone), **right}
    return {
        key: [100 * np.mean(e) for e in (*both, np.append(*both))] for key, both in right.items()
    }


def show(results):
    rows = [(key, *np.mean([each[key] for each in results], 0).tolist()) for key in results[0]]
    print(columns([("top-1", "old", "new", "all"), *rows]))


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("imagenet", type=Path)
@click.argument("photos", type=Path)
@click.argument("work", type=Path)
@click.option("--draws", default=3)
def flowers(imagenet, photos, work, draws):
    """ImageNet's head plus 20 flowers of 10 photos. IMAGENET has one photo a class, in order."""
    model = work / "imagenet.onnx"
    export_model(imagenet_model(BACKBONE), BACKBONE, model)
    learner = Learner.load(model)
    # The other half chose the settings.
    tested = zip(learner.class_names[1::2], sorted(imagenet.glob("*.JPEG"))[1::2], strict=True)
    old_test = features_of(learner, {name: [path] for name, path in tested}, learner.class_names)
    train, test, results = class_folders(photos / "train"), class_folders(photos / "test"), []
    for draw in range(draws):
        rng = np.random.default_rng([1, draw])
        chosen = rng.permutation(sorted(train))[:20].tolist()
        new = {name: rng.permutation(train[name])[:10].tolist() for name in chosen}
        results.append(compared(model, new, old_test, test, {}))
    show(results)


def products(folder):
    files = defaultdict(list)
    for path in sorted(folder.rglob("*.jpg"), key=lambda path: path.name):
        files[path.parent.name].append(path)
    return dict(sorted(files.items()))


def fine_tuned(files):
    """The state dict, after plain fine-tuning of the last two stages and the head."""
    torch.manual_seed(0)
    model = timm.create_model(BACKBONE, pretrained=True, num_classes=len(files)).eval()
    lower = nn.Sequential(model.conv_stem, model.bn1, *model.blocks[:5])
    upper = nn.Sequential(*model.blocks[5:], model.global_pool, model.conv_head, model.act2)
    upper.extend([model.flatten, model.classifier]).train()
    pixels = np.array([read_image(path, RULE) for paths in files.values() for path in paths])
    labels = torch.tensor([label for label, paths in enumerate(files.values()) for _ in paths])
    mean, std = 255 * torch.tensor([RULE.mean, RULE.std])
    with torch.no_grad():
        parts = torch.from_numpy(pixels).split(8)
        maps = torch.cat([lower(((each - mean) / std).permute(0, 3, 1, 2)) for each in parts])
    optimiser, steps = torch.optim.AdamW(upper.parameters()), len(maps) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, total_steps=EPOCHS * steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(maps)).split(BATCH)[:steps]:
            optimiser.zero_grad()
            F.cross_entropy(upper(maps[batch]), labels[batch]).backward()
            optimiser.step()
            schedule.step()
    return model.state_dict()


@main.command()
@click.argument("dataset", type=Path)
@click.argument("work", type=Path)
def grocery(dataset, work):
    """A classifier fine-tuned on 61 products, plus 20. WORK keeps it for later runs."""
    train, held = products(dataset / "train"), products(dataset / "test")
    names = np.random.default_rng(0).permutation(list(train)).tolist()
    old, new = (
        {name: train[name] for name in part}
        for part in (names[:OLD_GROCERIES], names[OLD_GROCERIES:])
    )
    # Every other test photo is unlabelled. Only those had a part in choosing the settings.
    listed = [(name, path) for name, paths in held.items() for path in paths]
    pool, test = [path for _, path in listed[::2]], defaultdict(list)
    for name, path in listed[1::2]:
        test[name].append(path)

    theirs, model = work / "theirs.pt", work / "grocery.onnx"
    if not theirs.exists():
        work.mkdir(parents=True, exist_ok=True)
        torch.save(fine_tuned(old), theirs)
    how = {"tool": "timm", "backbone": BACKBONE, "classes": list(old), "preprocessing": RULE}
    import_model(theirs, work / "grocery.pt", **how)
    Learner.load(work / "grocery.pt").export(model)

    learner = Learner.load(model)
    everything = features_of(learner, train, [*old, *sorted(new)])
    others = {
        "adbic, with unlabelled photos": taught(model, new, unlabelled=pool),
        "all at once, with the old photos": measure(*everything).discriminant(),
    }
    show([compared(model, new, features_of(learner, test, list(old)), test, others)])


if __name__ == "__main__":
    main()
