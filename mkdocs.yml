site_name: pyomo_dro
theme: readthedocs
nav:
  - index.md
  - tutorial.md
  - modelling.md
  - Blocks:
      - ball.md
      - categories.md
      - intersection.md
      - dc-constraint.md
      - regression.md
      - max-affine.md
      - risk-measures.md
      - regularized.md
  - Solvers:
      - solvers.md
      - backends.md
  - Machine learning:
      - estimators.md
      - choosing.md
      - stochastic.md
  - Extending:
      - custom-loss.md
      - custom-sets.md
      - architecture.md
  - Evidence:
      - benchmarks.md
      - experiments.md
      - studies.md
      - comparison.md
  - reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
