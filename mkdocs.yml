# `make docs` builds this into out/site. Any warning, such as a broken link or anchor, fails the build.
site_name: returnn-core
site_dir: out/site
strict: true
use_directory_urls: false
hooks: [tools/site_links.py]
not_in_nav: /repository/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            merge_init_into_class: true
            preload_modules: [returnn_core, returnn_core_training]  # For names that other packages export too.
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Tutorial:
      - Overview: index.md
      - install.md
      - From recordings to a word error rate: tutorial.md
  - How-to:
      - Steering a training: steering.md
      - Running a trained model: forward.md
      - Several GPUs and machines: distributed.md
      - Large corpora: distribute-files.md
      - Your own training loop: own-loops.md
      - Migrating from RETURNN: migrating.md
      - Sisyphus: sisyphus.md
      - Writing a plugin: plugins.md
      - Writing an engine: engines.md
      - Examples:
          - Fine-tuning Whisper: repository/examples/whisper_digits/README.md
          - CTC on spoken digits: repository/examples/spoken_digits/README.md
          - A Conformer with beam search: repository/examples/conformer_digits/README.md
          - Search with a lexicon: repository/examples/lexicon_search/README.md
          - A dataset plugin: repository/examples/kaldi_plugin/README.md
          - An engine in NumPy: repository/examples/numpy_engine/README.md
      - Contributing: repository/CONTRIBUTING.md
  - Reference:
      - commands.md
      - config.md
      - Models:
          - engine.md
          - checkpoints.md
          - frontend.md
          - fst.md
      - Data:
          - datasets.md
          - audio.md
          - corpora.md
          - huggingface.md
          - hdf.md
          - text.md
          - vocabularies.md
          - rasr.md
          - wrappers.md
          - toy.md
          - cache.md
      - RETURNN's names: compat.md
      - Python API:
          - The core: api/core.md
          - The torch engine: api/engine.md
          - Data plugins: api/data.md
          - The rf frontend: api/frontend.md
          - The kit: kit.md
          - The training layer: api/training.md
  - Explanation:
      - architecture.md
      - resuming.md
      - performance.md
