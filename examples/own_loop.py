"""Your own training loop, with adbic's correction and export: python own_loop.py"""

import torch
from sklearn.datasets import load_digits
from torch import nn

from adbic_export.api import Preprocessing, Scores, export_module, track

torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.images / 16).float()[:, None].repeat(1, 3, 1, 1)
y, held_out = torch.tensor(digits.target), torch.arange(len(x)) % 5 == 0
backbone, head = nn.Sequential(nn.Flatten(), nn.Linear(192, 64), nn.ReLU()), nn.Linear(64, 10)
optimiser = torch.optim.Adam([*backbone.parameters(), *head.parameters()], 0.003)

statistics, scores, labels = None, [], []
for first, seen in [(0, 5), (5, 10)]:
    new, test = ~held_out & (y >= first) & (y < seen), held_out & (y < seen)
    before = backbone(x[new]).detach().numpy()
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(backbone(x[new]))[:, :seen], y[new]).backward()
        optimiser.step()
    statistics = track(statistics, before, backbone(x[new]).detach().numpy(), y[new].numpy())
    scores.append(head(backbone(x[test]))[:, :seen].detach().numpy())
    labels.append(y[test].numpy())

Scores(scores, labels).save("scores.npz")  # for adbic fit and adbic eval
groups = [["0", "1", "2", "3", "4"], ["5", "6", "7", "8", "9"]]
rule = Preprocessing(size=8, resize=8, mean=(0, 0, 0), std=(1, 1, 1))
export_module(backbone, head, groups, rule, "digits.onnx", statistics=statistics)
