version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports run downwards; see docs/architecture.md. Each rule names what a floor may take from this module.
    depguard:
      rules:
        floor-0:
          files: ["**/schema/**", "**/pool/**", "!$test"]
          list-mode: lax
          deny: &this-module [{pkg: github.com/jobrun/jobrun, desc: it is not below this package}]
        floor-1:
          files: ["**/internal/**", "!**/components/internal/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal
        floor-2: # families do not import each other
          files: ["**/components/**", "!$test", "!**/components/all/**", "!**/components/componenttest/**"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal
            - github.com/jobrun/jobrun/components$
            - github.com/jobrun/jobrun/components/cluster
            - github.com/jobrun/jobrun/components/distribute
            - github.com/jobrun/jobrun/components/dryrun
            - github.com/jobrun/jobrun/components/replay
            - github.com/jobrun/jobrun/components/internal
        floor-3: # it knows no component by name
          files: ["**/executor/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/pool
            - github.com/jobrun/jobrun/internal
            - github.com/jobrun/jobrun/components$
            - github.com/jobrun/jobrun/components/cluster
            - github.com/jobrun/jobrun/components/replay
            - github.com/jobrun/jobrun/executor
        floor-4:
          files: ["**/cli/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/jobrun/jobrun/benchmarks, desc: it is not below this package}
            - {pkg: github.com/jobrun/jobrun/cmd, desc: it is not below this package}
        arrow-18:
          files: ["$all", "!**/internal/codec/parquet/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/apache/arrow-go/v18, desc: batches are Arrow 15 outside the Parquet codec}]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/jobrun/jobrun]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
