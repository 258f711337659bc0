site_name: dynuq
site_description: Probabilistic dynamics models for model-based reinforcement learning
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
nav:
  - index.md
  - Getting started: [tutorial.md, your-goals.md, extending.md, from-mbrl-lib.md]
  - Manual:
      - collecting.md
      - own-data.md
      - Bad readings: bad-readings.md
      - training.md
      - evaluating.md
      - uncertainty.md
      - agents.md
      - hardware.md
      - rotations.md
      - adapting.md
      - distilling.md
      - deploying.md
      - learning.md
      - mbpo.md
      - tasks.md
      - sweeps.md
      - regression.md
  - Evidence: [results.md, papers.md]
  - Reference: [api.md, files.md, development.md]
validation:
  anchors: warn
markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/name:markdown.extensions.toc.slugify_unicode
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_"]
