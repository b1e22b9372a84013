version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # The import table of docs/internals/architecture.md. In lax mode the longest matching prefix wins, so each
    # layer is denied the whole module and then allowed itself and the layers below it. Tests may import anything.
    depguard:
      rules:
        sql:
          files: [$all, "!$test", "!${base-path}/eventstore/**", "!${base-path}/devtools/devstack/**", "!${base-path}/test/**"]
          list-mode: lax
          deny:
            - pkg: github.com/jackc/pgx
              desc: SQL statements belong in eventstore
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: internal may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/internal
        domain:
          files: ["${base-path}/domain/**", "!$test"]
          list-mode: strict
          allow: [$gostd, github.com/google/uuid, golang.org/x/text]
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: client may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/client
        eventstore:
          files: ["${base-path}/eventstore/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: eventstore may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        channels:
          files: ["${base-path}/channels/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: channels may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/channels
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        bus:
          files: ["${base-path}/bus/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: bus may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        audit:
          files: ["${base-path}/audit/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: audit may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/audit
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        commands:
          files: ["${base-path}/commands/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: commands may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        projections:
          files: ["${base-path}/projections/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: projections may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/projections
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        sagas:
          files: ["${base-path}/sagas/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: sagas may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/sagas
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/channels
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        queries:
          files: ["${base-path}/queries/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: queries may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/queries
            - github.com/hongbao-ledger/hongbao/sagas
            - github.com/hongbao-ledger/hongbao/projections
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        app:
          files: ["${base-path}/app/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: app may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/app
            - github.com/hongbao-ledger/hongbao/queries
            - github.com/hongbao-ledger/hongbao/sagas
            - github.com/hongbao-ledger/hongbao/projections
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/audit
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/channels
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        api:
          files: ["${base-path}/api/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: api may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/api
            - github.com/hongbao-ledger/hongbao/app
            - github.com/hongbao-ledger/hongbao/queries
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/audit
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        devtools:
          files: ["${base-path}/devtools/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: devtools may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/devtools
            - github.com/hongbao-ledger/hongbao/channels
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        server:
          files: ["${base-path}/server/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: server may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/server
            - github.com/hongbao-ledger/hongbao/api
            - github.com/hongbao-ledger/hongbao/app
            - github.com/hongbao-ledger/hongbao/queries
            - github.com/hongbao-ledger/hongbao/sagas
            - github.com/hongbao-ledger/hongbao/projections
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/audit
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal
        cmd:
          files: ["${base-path}/cmd/**", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/hongbao-ledger/hongbao
              desc: cmd may import only the layers below it
          allow:
            - github.com/hongbao-ledger/hongbao/cmd
            - github.com/hongbao-ledger/hongbao/server
            - github.com/hongbao-ledger/hongbao/devtools
            - github.com/hongbao-ledger/hongbao/api
            - github.com/hongbao-ledger/hongbao/app
            - github.com/hongbao-ledger/hongbao/queries
            - github.com/hongbao-ledger/hongbao/sagas
            - github.com/hongbao-ledger/hongbao/projections
            - github.com/hongbao-ledger/hongbao/commands
            - github.com/hongbao-ledger/hongbao/audit
            - github.com/hongbao-ledger/hongbao/bus
            - github.com/hongbao-ledger/hongbao/channels
            - github.com/hongbao-ledger/hongbao/eventstore
            - github.com/hongbao-ledger/hongbao/domain
            - github.com/hongbao-ledger/hongbao/internal

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
