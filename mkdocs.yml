site_name: diffadvocate
site_dir: build/site
# Plain file names and no script from elsewhere, so that the site can be read from a disk.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [README.md, CHANGELOG.md, diffadvocate]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/hooks.py:Docstrings"]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - guide/tutorial.md
      - guide/assumptions.md
      - guide/method.md
      - guide/advocates.md
      - guide/glossary.md
      - guide/architecture.md
  - Topics:
      - topics/python.md
      - topics/intervals.md
      - topics/data-and-tables.md
      - topics/limit-as-a-loss.md
      - topics/objects.md
      - topics/mismodellings.md
      - topics/fits.md
      - topics/angular.md
      - topics/export.md
      - topics/extending.md
      - topics/proof.md
      - topics/found.md
      - topics/parametric.md
      - topics/rl.md
      - topics/paper-recipe.md
      - topics/lp.md
      - topics/simulation.md
      - topics/tracker.md
      - topics/scaling.md
  - Machine learning:
      - topics/models.md
      - topics/disco.md
      - topics/abcd.md
      - topics/disco-training.md
      - topics/transfer-factors.md
      - topics/jets.md
      - topics/tagging.md
      - topics/lundnet.md
      - topics/parametric-networks.md
      - topics/adversarial.md
      - topics/anomalies.md
      - topics/double-autoencoder.md
  - Reference:
      - reference/command-line.md
      - reference/analysis-file.md
      - reference/report.md
      - reference/api/problems.md
      - reference/api/bounds.md
      - reference/api/advocates.md
      - reference/api/files.md
      - reference/api/ml.md
      - reference/api/physics.md
      - reference/api/simulation.md
      - reference/api/jets.md
      - reference/api/plots.md
  - Studies:
      - studies/examples.md
      - studies/paper-study.md
      - studies/p5p-study.md
      - studies/w-mass.md
      - studies/figures.md
  - Changelog: CHANGELOG.md
