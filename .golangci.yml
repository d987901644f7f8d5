version: "2"
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports run one way; see docs/architecture.md. Each rule names what a layer may take from this module.
    depguard:
      rules:
        foundations:
          files: ["**/schema/**", "**/pool/**", "**/internal/state/**", "**/internal/roster/**", "**/internal/tlsconf/**", "!$test"]
          list-mode: lax
          deny: &this-module [{pkg: github.com/jobrun/jobrun, desc: it is not below this package}]
        columns:
          files: ["**/internal/expr/**", "**/internal/keyed/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
        codecs:
          files: ["**/internal/codec/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal/expr
            - github.com/jobrun/jobrun/internal/codec
        wire:
          files: ["**/internal/wire/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal/codec
        components:
          files: ["**/components/**", "!$test", "!**/components/all/**", "!**/components/componenttest/**"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal/expr
            - github.com/jobrun/jobrun/internal/codec
            - github.com/jobrun/jobrun/internal/wire
            - github.com/jobrun/jobrun/internal/keyed
            - github.com/jobrun/jobrun/internal/tlsconf
            - github.com/jobrun/jobrun/components/internal
            - github.com/jobrun/jobrun/components$
        jobfile:
          files: ["**/internal/jobfile/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/internal/expr
            - github.com/jobrun/jobrun/components$
        executor:
          files: ["**/executor/**", "!$test"]
          list-mode: lax
          deny: *this-module
          allow:
            - github.com/jobrun/jobrun/schema
            - github.com/jobrun/jobrun/pool
            - github.com/jobrun/jobrun/internal/codec
            - github.com/jobrun/jobrun/internal/state
            - github.com/jobrun/jobrun/internal/roster
            - github.com/jobrun/jobrun/internal/jobfile
            - github.com/jobrun/jobrun/components$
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
