site_name: smd-torch
use_directory_urls: false  # so that the built pages open from disk
exclude_docs: study/
extra_css: [extra.css]
theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Start here: index.md
  - Swap an optimizer: [switching.md, adamw.md, choosing.md, writing.md]
  - Train to a target: [targets.md, compress.md]
  - Fit X and y: [your-problem.md, regress.md, interpolate.md, margin.md, kernels.md]
  - Run experiments: [training.md, sweeps.md, commands.md]
  - Theory: [theory.md, paper.md]
  - Measurements: [study.md, benchmarks.md]
  - Reference: [optimizer.md, potentials.md, api/smd.md, api/compress.md, api/potentials.md, api/theory.md, api/estimators.md]
  - contributing.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
