site_name: trl_coverage
use_directory_urls: false  # so that it can be read from the folder, with no server
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
plugins: [search]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub does
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Overview: index.md
  - Walk-through: tutorial.md
  - How to:
      - how-to/see-collapse.md
      - how-to/cure.md
      - how-to/sft.md
      - how-to/dpo.md
      - how-to/compare.md
      - how-to/callbacks.md
      - how-to/temperature.md
      - how-to/pass-at-k.md
      - how-to/calibrate.md
      - how-to/other-samples.md
      - how-to/several-gpus.md
      - how-to/wandb.md
  - Reference:
      - reference/keys.md
      - reference/python.md
      - reference/glossary.md
      - reference/recipes.md
      - reference/data.md
      - reference/sampling.md
      - reference/verifiers.md
      - reference/sft-losses.md
      - reference/dpo-losses.md
      - reference/callbacks.md
      - reference/outputs.md
      - reference/limits.md
  - Explanation:
      - explanation/variety.md
      - explanation/scoring.md
      - explanation/search.md
      - explanation/intervals.md
      - explanation/budget.md
      - explanation/incoherence.md
      - explanation/calibration.md
      - explanation/results.md
      - explanation/speed.md
      - explanation/demo.md
      - explanation/architecture.md
