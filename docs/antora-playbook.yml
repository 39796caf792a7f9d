site:
  title: Kernels for GGUF weights
content:
  sources:
    - url: ./..
      start_path: docs
      branches: HEAD
      edit_url: false
ui:
  bundle:
    url: ./ui
asciidoc:
  attributes:
    # The base of every source link. `cargo xtask docs --site --source-url URL` overrides it.
    source-url: ''
    attribute-missing: warn
    icons: ~
    idprefix: ''
    idseparator: '-'
    table-caption: false
    figure-caption: false
runtime:
  log:
    format: pretty
    failure_level: warn
output:
  dir: ./build/site
  clean: true
