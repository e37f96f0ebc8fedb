"""Prune, quantise, shrink and save a model, whatever trained it."""

from smd.compress.batch_norm import recalibrate
from smd.compress.files import load, save
from smd.compress.oneshot import prune, quantize
from smd.compress.shrinking import shrink
from smd.compress.summaries import Summary, TensorSummary, summary

__all__ = [
    "Summary",
    "TensorSummary",
    "load",
    "prune",
    "quantize",
    "recalibrate",
    "save",
    "shrink",
    "summary",
]
