site_name: gausstwin
site_description: Gaussian models twice, in closed form and in PyMC, each checked against the other
use_directory_urls: false # so that the site can be read from disk
hooks: [docs/hooks.py]
exclude_docs: "*.py*"
not_in_nav: reports/
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }

nav:
  - index.md
  - Tutorials:
      - tutorials/sample.md
      - tutorials/formula.md
      - tutorials/variants.md
      - tutorials/own-model.md
      - tutorials/mixed.md
      - tutorials/splines.md
      - tutorials/forecast.md
      - tutorials/map.md
  - Guide:
      - models.md
      - additive.md
      - data.md
      - results.md
      - closed-forms.md
      - checking.md
      - exact.md
      - sampling.md
      - architecture.md
  - api.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - md_in_html
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""] }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: # members that only other packages, or PyMC, call
              - "!^_"
              - "!^(from_solver|from_nodes|iterate_components|draw_variables|draw_system_points)$"
              - "!^(evaluate_pairs|evaluate_features|compute_feature_columns|flat_dimension)$"
              - "!^(leaves|terms|lengths|parameter_locations|with_parameter_arrays|with_time_spans)$"
              - "!^(support_point|logp|rows|rv_op|table)$"
