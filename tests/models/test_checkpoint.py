import numpy as np
import torch

from adbic_models.checkpoint import Checkpoint


def test_a_version_1_checkpoint_opens_whole(work, tmp_path):
    stored = torch.load(work / "lucir2.pt", weights_only=True)
    del (
        stored["memory"],
        stored["removed_states"],
        stored["readout"]["gate"],
        stored["readout"]["gated_bias"],
    )
    torch.save(stored | {"format_version": 1}, tmp_path / "old.pt")
    old, new = Checkpoint.load(tmp_path / "old.pt"), Checkpoint.load(work / "lucir2.pt")
    assert old.groups == new.groups and old.memory is None
    np.testing.assert_array_equal(old.readout.weight, new.readout.weight)
