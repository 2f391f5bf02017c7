version: "2"

run:
  allow-parallel-runners: true
  build-tags: [brokers, chaos, django, ecosystem, upgrade]

linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nilerr
    - unconvert
  exclusions:
    presets:
      - std-error-handling # unchecked Close, Fprint, Remove and the like
    rules:
      # Rolling back a transaction that has committed fails, harmlessly.
      - linters: [errcheck]
        source: 'defer .*\.Rollback\('

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/unbottle/unbottle

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
