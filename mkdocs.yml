# `make docs` builds the manual into site/. Pages are named by their paths from the repository's
# root, because scripts/site_hooks.py adds the files outside docs/ that the manual links to.
site_name: jaxcur
site_description: Curricula for reinforcement learning, in JAX.
strict: true
use_directory_urls: false  # So that the pages also open from the disk.
hooks: [scripts/site_hooks.py]
watch: [jaxcur, results, examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Every page under docs/ has to be in the nav. Other files may be reached by links alone.
not_in_nav: |
  *
  !/docs/**/*.md

theme:
  name: material
  font: false  # The site fetches nothing from another host.
  icon:
    logo: material/stairs-up
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as a repository's viewer gives, so that a link works in both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      # Also split at the punctuation of code, so that `train` finds `jaxcur.train(...)`.
      separator: '[\s\-.,:=()\[\]"`/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            inherited_members: true  # An entry with `members: false` has to turn this off too.
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Start: docs/index.md
  - Tutorials:
      - Your own Gymnasium environment: docs/tutorials/own-environment.md
      - A teacher in your own loop: docs/tutorials/own-loop.md
      - A search in your own domain: docs/tutorials/own-domain.md
      - A search on your own maps: docs/searching/tutorial.md
      - Recipes:
          - docs/recipes/sac-her.md
          - docs/recipes/images.md
  - Training:
      - docs/training/teachers.md
      - docs/training/when-it-helps.md
      - docs/training/any-environment.md
      - How auto spends its steps: docs/training/auto.md
      - docs/training/exploring.md
      - docs/training/own-loop.md
      - docs/training/spaces.md
      - docs/training/language-models.md
      - docs/training/teaching-methods.md
  - Searching:
      - docs/searching/searches.md
      - docs/searching/deep-rl.md
      - docs/searching/baselines.md
      - docs/searching/method.md
      - docs/searching/own-metric.md
      - docs/searching/reproduction.md
      - docs/searching/store.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/experiment-files.md
      - Environments:
          - docs/reference/domains.md
          - docs/reference/minigrid.md
          - docs/reference/gymnasium.md
          - docs/reference/gymnax.md
          - Other JAX suites: docs/reference/suites.md
          - docs/reference/own-domain.md
      - Learners:
          - docs/reference/ppo.md
          - docs/reference/own-agent.md
      - docs/reference/performance.md
      - docs/reference/gpu.md
      - docs/reference/limits.md
      - docs/reference/formats.md
  - Python API:
      - Overview: docs/reference/python.md
      - docs/reference/api/experiments.md
      - docs/reference/api/domains.md
      - docs/reference/api/learners.md
      - docs/reference/api/training.md
      - docs/reference/api/teachers.md
      - docs/reference/api/evaluating.md
      - docs/reference/api/searching.md
      - docs/reference/api/errors.md
  - Results:
      - Overview: results/README.md
      - The default teacher: results/auto/README.md
      - The teachers compared: results/teachers/README.md
      - Demonstrations, promote and bandit: results/methods/README.md
      - Published benchmarks: results/published/README.md
      - MiniGrid's levels: results/ladder/README.md
      - Exploration: results/explore/README.md
      - Physics and prompts: results/spaces/README.md
      - PPO on control tasks: results/control/README.md
      - The paper's tables: results/layerwise/tables.md
      - The paper's claims: results/claims.md
      - Searches against baselines: results/baselines.md
      - All files: results
  - Project:
      - Examples: examples
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/reference/architecture.md
