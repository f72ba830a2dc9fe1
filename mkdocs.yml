# The manual as a site, for Zensical; scripts/docs.sh builds it. The pages in docs/ also read as plain Markdown.
site_name: Ogive
site_description: Neural networks that predict the whole distribution of a number.
site_dir: build/site
use_directory_urls: false # so that the built pages also open from the disk

theme:
  font: false # the site loads nothing from elsewhere
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 4}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}

nav:
  - index.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/forecast.md
      - tutorials/network.md
      - habits.md
  - Guides:
      - guides/tables.md
      - guides/outcomes.md
      - guides/series.md
      - guides/events.md
      - guides/totals.md
      - guides/backtests.md
      - guides/replenishment.md
      - guides/explaining.md
      - guides/insurance.md
      - guides/weather.md
      - guides/serving.md
      - guides/trainer.md
      - guides/plugins.md
      - guides/experiments.md
      - guides/scaling.md
  - Reference:
      - glossary.md
      - reference/api.md
      - reference/commands.md
      - reference/config.md
      - reference/files.md
      - reference/tables.md
      - reference/outcomes.md
      - reference/series.md
      - reference/backtests.md
      - reference/report.md
      - reference/plugins.md
      - reference/trainer.md
      - reference/devices.md
      - reference/format.md
      - reference/onnx.md
  - Measurements:
      - accuracy.md
      - speed.md
  - How it works:
      - architecture.md
      - compiler.md
      - prior.md
