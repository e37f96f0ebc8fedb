defaults:
  - common
  - _self_

runs: ???  # a folder with runs of smd-train at any depth, a runs.jsonl of an earlier comparison, or a list of these
# These are picked on validation. Runs that differ in any other option get their own row.
tune: [optimizer, warmup, batch_size, baseline.start, baseline.end, baseline.at]
pick: dense  # the validation accuracy that decides; also such as pruned_0.9 or bits_1

hydra:
  job:
    name: smd-compare
  help:
    header: Picks each potential's settings on validation, and compares the runs of smd-train.
    footer: smd-compare runs=outputs
