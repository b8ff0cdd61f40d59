"""Peer (b): torch with a torchvision DataLoader and a worker for each core.

torch_loader.py WEIGHTS FOLDER RESIZE > answers.csv
"""

import csv
import sys
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms


class Folder(Dataset):
    def __init__(self, folder: str, resize: int) -> None:
        self.paths = sorted(map(str, Path(folder).iterdir()))
        self.transform = transforms.Compose(
            [
                transforms.Resize(resize, transforms.InterpolationMode.BICUBIC),
                transforms.CenterCrop(224),
                transforms.ToTensor(),
                transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            ]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[str, torch.Tensor]:
        return self.paths[index], self.transform(Image.open(self.paths[index]).convert("RGB"))


@torch.inference_mode()
def main(weights: str, folder: str, resize: str) -> None:
    model = models.resnet18()
    model.load_state_dict(torch.load(weights))
    model.eval().to(memory_format=torch.channels_last)
    loader = DataLoader(Folder(folder, int(resize)), 16, num_workers=torch.get_num_threads())
    writer = csv.writer(sys.stdout)
    writer.writerow(["path", "index", "confidence"])
    for paths, batch in loader:
        best = model(batch.contiguous(memory_format=torch.channels_last)).softmax(1).max(1)
        writer.writerows(zip(paths, best.indices.tolist(), best.values.tolist(), strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
