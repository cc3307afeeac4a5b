version: "2"
run:
  timeout: 10m
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, misspell, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
    rules:
      # The cases of a table share one signature.
      - {path: wal/fault_test\.go, linters: [unparam], text: is always nil}
  settings:
    depguard:
      # Imports point one way: readers <- datadir <- verify <- jobs <- cli.
      rules:
        release:
          files: ["**/internal/release/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend
        readers:
          files: ["**/wal/*.go", "**/snapdb/*.go", "**/entries/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/etcdmend/etcdmend/wal
            - github.com/etcdmend/etcdmend/internal/progress
            - github.com/etcdmend/etcdmend/internal/release
            - github.com/etcdmend/etcdmend/internal/text
            - github.com/etcdmend/etcdmend/internal/wire
          deny:
            - pkg: github.com/etcdmend/etcdmend
        datadir:
          files: ["**/datadir/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/verify
            - pkg: github.com/etcdmend/etcdmend/downgrade
            - pkg: github.com/etcdmend/etcdmend/internal/rewrite
            - pkg: github.com/etcdmend/etcdmend/internal/replay
        timeline:
          files: ["**/internal/timeline/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/verify
            - pkg: github.com/etcdmend/etcdmend/internal/align
            - pkg: github.com/etcdmend/etcdmend/internal/history
        verify:
          files: ["**/verify/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/downgrade
            - pkg: github.com/etcdmend/etcdmend/internal/rewrite
            - pkg: github.com/etcdmend/etcdmend/internal/replay
        cli:
          files: ["!**/internal/cli/*.go", "!**/main.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/internal/cli
            - pkg: github.com/urfave/cli
            - pkg: github.com/olekukonko/tablewriter
        writers:
          files: ["!**/internal/rewrite/*.go", "!**/internal/replay/*.go", "!**/internal/forcesnap/log.go", "!**/fixtures/**", "!**/internal/etcdtest/*.go", "!**/internal/disaster/*.go", "!$test"]
          deny:
            - pkg: go.etcd.io/bbolt
              desc: it writes, even on open; read with snapdb
            - pkg: go.etcd.io/etcd/server/v3/storage
              desc: it writes, even on open; read with wal and snapdb
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcdmend/etcdmend]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
