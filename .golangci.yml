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
      - {path: ^(internal/testutil|fixtures|bench|packaging)/, linters: [depguard]}
      # Jobs stay apart, unless one is a step of the other. `repair --reclaim` is an edit.
      - {path: ^repair/, linters: [depguard], text: "/internal/edit' .* 'apart'"}
      # `report` shows the verdicts of `check`, and the survey's time span.
      - {path: ^internal/inspect/report/, linters: [depguard], text: "/(downgrade|internal/kube/survey)' .* 'apart'"}
      # A rehearsal is the second step of `check --rehearse`, and amends the report of the first.
      - {path: ^internal/rehearsal/verdict\.go, linters: [depguard], text: "/downgrade' .* 'apart'"}
  settings:
    depguard:
      # Imports point one way. Each rule names a layer of docs/architecture.md, and denies those above it.
      rules:
        tools:
          files: ["**/version/*.go", "**/refusal/*.go", "**/progress/*.go", "**/internal/{release,disk,text,listing,wire,packed,ahead}/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/etcdmend/etcdmend/version, github.com/etcdmend/etcdmend/internal/text]
          deny: [{pkg: github.com/etcdmend/etcdmend}]
        readers:
          files: ["**/{wal,snapdb,entries}/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/datadir
            - {pkg: github.com/etcdmend/etcdmend/internal/listing, desc: a reader formats no output}
        member:
          files: ["**/datadir/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/internal/apply
            - pkg: github.com/etcdmend/etcdmend/internal/timeline
            - pkg: github.com/etcdmend/etcdmend/internal/inspect
            - pkg: github.com/etcdmend/etcdmend/internal/model
            - pkg: github.com/etcdmend/etcdmend/internal/pages
            - pkg: github.com/etcdmend/etcdmend/internal/proof
        judge:
          files: ["**/internal/{proof,pages,model}/*.go", "!$test"]
          deny:
            - {pkg: github.com/etcdmend/etcdmend/internal/timeline, desc: the judge trusts no search}
            - {pkg: github.com/etcdmend/etcdmend/internal/rebuild, desc: the judge trusts no search}
            - pkg: github.com/etcdmend/etcdmend/verify
            - pkg: github.com/etcdmend/etcdmend/cluster
            - pkg: github.com/etcdmend/etcdmend/job
            - pkg: github.com/etcdmend/etcdmend/internal/change
        searches:
          files: ["**/internal/{apply,timeline}/*.go", "**/internal/state/history/*.go", "**/internal/inspect/*.go", "**/keys/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/verify
            - pkg: github.com/etcdmend/etcdmend/cluster
            - pkg: github.com/etcdmend/etcdmend/job
            - pkg: github.com/etcdmend/etcdmend/internal/change
        checks:
          files: ["**/verify/*.go", "**/cluster/**", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/job
            - pkg: github.com/etcdmend/etcdmend/internal/change
            - pkg: github.com/etcdmend/etcdmend/internal/rebuild
            - pkg: github.com/etcdmend/etcdmend/downgrade
        rebuild:
          files: ["**/internal/{rebuild,scratch,clusterrows}/*.go", "!$test"]
          deny:
            - {pkg: github.com/etcdmend/etcdmend/internal/change, desc: the search changes no data dir}
        state:
          files: ["**/internal/state/**", "!$test"]
          deny:
            - {pkg: github.com/etcdmend/etcdmend/internal/change, desc: state only reads}
            - pkg: github.com/etcdmend/etcdmend/downgrade
            - pkg: github.com/etcdmend/etcdmend/repair
            - pkg: github.com/etcdmend/etcdmend/internal/edit
            - pkg: github.com/etcdmend/etcdmend/internal/kube/export
        engines:
          files: ["**/job/*.go", "**/internal/{change,rebuild,scratch,clusterrows}/**", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/downgrade
            - pkg: github.com/etcdmend/etcdmend/repair
            - pkg: github.com/etcdmend/etcdmend/internal/edit
        apart:
          files: ["**/{downgrade,repair}/*.go", "**/internal/{edit,rehearsal,repo}/*.go", "**/internal/inspect/report/*.go", "**/internal/kube/{export,audit,survey}/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/downgrade
            - pkg: github.com/etcdmend/etcdmend/repair
            - pkg: github.com/etcdmend/etcdmend/internal/edit
            - pkg: github.com/etcdmend/etcdmend/internal/rehearsal
            - pkg: github.com/etcdmend/etcdmend/internal/repo
            - pkg: github.com/etcdmend/etcdmend/internal/inspect/report
            - pkg: github.com/etcdmend/etcdmend/internal/kube/export
            - pkg: github.com/etcdmend/etcdmend/internal/kube/audit
            - pkg: github.com/etcdmend/etcdmend/internal/kube/survey
        jobs:
          files: ["!**/internal/{cli,remote,restore,restart}/*.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/internal/restore
            - pkg: github.com/etcdmend/etcdmend/internal/restart
            - pkg: github.com/etcdmend/etcdmend/internal/site
            - pkg: github.com/etcdmend/etcdmend/internal/remote
        cli:
          files: ["!**/internal/cli/*.go", "!**/main.go", "!$test"]
          deny:
            - pkg: github.com/etcdmend/etcdmend/internal/cli
            - pkg: github.com/urfave/cli
            - pkg: github.com/olekukonko/tablewriter
        product:
          files: ["!$test"]
          deny:
            - {pkg: github.com/etcdmend/etcdmend/internal/testutil, desc: it is for tests}
        network:
          files: ["!**/internal/cluster/live/*.go", "!$test"]
          deny:
            - {pkg: go.etcd.io/etcd/client/v3, desc: only internal/cluster/live connects to etcd}
        http:
          files: ["!**/internal/cluster/live/*.go", "!**/internal/repo/s3.go", "!**/internal/repo/metrics/*.go", "!**/internal/kube/serve/*.go", "!$test"]
          deny:
            - {pkg: net/http, desc: nothing else connects or listens}
        s3:
          files: ["!**/internal/repo/s3.go", "!$test"]
          deny:
            - {pkg: github.com/minio, desc: only internal/repo/s3.go reaches S3}
        writers:
          files: ["!**/internal/change/**", "!**/internal/{apply,scratch}/*.go", "!$test"]
          deny:
            - {pkg: go.etcd.io/bbolt, desc: "it writes, even on open; read with snapdb"}
            - {pkg: go.etcd.io/etcd/server/v3/storage, desc: "it writes, even on open; read with wal and snapdb"}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/etcdmend/etcdmend]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
