site_name: smd-torch
use_directory_urls: false  # so that the built pages open from disk
exclude_docs: study/
theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start here: index.md
  - Guides: [switching.md, adamw.md, targets.md, choosing.md, writing.md, your-problem.md, training.md, sweeps.md]
  - Theory and solvers: [theory.md, paper.md, interpolate.md, regress.md, margin.md, kernels.md]
  - Measurements: [benchmarks.md, study.md]
  - Reference: [optimizer.md, potentials.md, compress.md, commands.md, api/smd.md, api/compress.md, api/potentials.md, api/theory.md, api/estimators.md]
  - contributing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
