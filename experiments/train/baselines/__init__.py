"""The usual ways to train a compressed model, for comparison with `Sparse` and `Quantized`.

Each takes any model, a function that makes an optimizer from parameter groups, and the run's length in steps.
It returns an optimizer whose `step` also compresses, and whose `state_dict` has all that resuming needs:

    optimizer = gradual_pruning(model, partial(AdamW, lr=1e-3), steps, share=0.9, exclude=["embeddings"])

`start`, `end` and `at` are shares of the run.
"""

from smd.experiments.train.baselines.channels import narrow, torch_pruning
from smd.experiments.train.baselines.pruning import gradual_pruning, prune_and_fine_tune
from smd.experiments.train.baselines.straight_through import straight_through
from smd.experiments.train.baselines.torchao import parq, pat

__all__ = [
    "gradual_pruning",
    "narrow",
    "parq",
    "pat",
    "prune_and_fine_tune",
    "straight_through",
    "torch_pruning",
]
