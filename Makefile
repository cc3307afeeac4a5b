# One setting for every build, so that they all share Go's build cache.
export CGO_ENABLED := 0

# Tests that need more than Go are behind these.
TAGS := etcd34,sshd,kube,s3,promtool,hosts,releases
FUZZTIME ?= 30s
SEEDS ?= 1200
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64

.PHONY: build demo servers test test-short test-properties test-3.4 test-sshd test-kube test-s3 test-alerts test-hosts test-releases fixtures flags docs lint fuzz bench bench-large bench-saver cross release check-release

build:
	go build -o bin/etcdmend .

# The main job, on a temporary copy of a data dir that etcd 3.6 wrote.
demo: build
	@set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
	cp -R fixtures/data/v3.6 "$$dir/data"; cd "$$dir"; \
	run() { printf '\n$$ etcdmend %s\n' "$$*"; "$(CURDIR)/bin/etcdmend" "$$@"; }; \
	status=0; run check --target 3.5 data || status=$$?; test $$status -eq 1; \
	run downgrade --target 3.5 --yes data; \
	run check --target 3.5 data

# Tests would build these on demand, but then within their timeout. Two go at once,
# so that one compiles while the other downloads or links.
servers:
	@printf '%s\n' fixtures/servers/*/ | xargs -n 1 -P 2 sh -ec 'tools=$$(go -C $$0 list tool); for tool in $$tools; do \
		echo "building $$tool in $$0"; go -C $$0 tool -n $$tool >/dev/null; done'

test: servers
	go test -timeout 25m ./...

test-short:
	go test -short ./...

# The seeded properties of the judge, on many more seeds than `make test` tries.
test-properties: servers
	go test ./internal/rebuild -timeout 0 -run Lying -seeds $(SEEDS)
	go test ./e2e -timeout 0 -run '^TestDisasters$$/././^(one_judge|more_evidence)$$' -disaster-seeds $(SEEDS)
	go test ./e2e -timeout 0 -run '^TestRandomMoments$$' -moment-seeds $(SEEDS)

test-3.4: servers
	@test -x "$(ETCD_3_4)" || { echo "set ETCD_3_4 to the path of an etcd 3.4.23 binary, with its etcdctl beside it" >&2; exit 2; }
	ETCD_3_4="$$(realpath "$(ETCD_3_4)")" go test -timeout 20m -tags etcd34 -run '^TestEtcd34' ./e2e

SSHD ?= /usr/sbin/sshd
test-sshd: servers
	SSHD="$(SSHD)" go test -timeout 20m -tags sshd -run '^TestSSHD' ./e2e

test-kube:
	@test -x "$(KUBE_BIN)/kubectl" || { echo "set KUBE_BIN to a folder with kube-apiserver, kube-controller-manager and kubectl" >&2; exit 2; }
	KUBE_BIN="$$(realpath "$(KUBE_BIN)")" go test -timeout 20m -tags kube -run '^TestKubernetes' ./e2e

test-s3:
	@test -x "$(WEED)" || { echo "set WEED to the path of SeaweedFS's weed" >&2; exit 2; }
	WEED="$$(realpath "$(WEED)")" go test -timeout 20m -tags s3 -run '^TestS3' ./e2e

PROMTOOL ?= promtool
test-alerts:
	PROMTOOL="$(PROMTOOL)" go test -tags promtool -run '^TestAlertRules' ./e2e

# Boots systemd and a kubelet in namespaces, which needs root.
test-hosts: servers
	@test -d "$(HOST_DEBS)" -a -x "$(KUBE_BIN)/kubelet" || { echo "set KUBE_BIN to a folder with the Kubernetes binaries, and HOST_DEBS to one with Debian 12's etcd-server, etcd-client, openssh-server, containerd, runc and busybox-static" >&2; exit 2; }
	HOST_DEBS="$$(realpath "$(HOST_DEBS)")" KUBE_BIN="$$(realpath "$(KUBE_BIN)")" go test -timeout 20m -tags hosts -run '^TestHosts?With' ./e2e

# Builds some twenty more servers, so it is not part of CI.
test-releases: servers
	go test -v -timeout 0 -tags releases -run '^TestBoundaryPatches' ./e2e

fixtures:
	go run ./fixtures/generate
	go test ./internal/cli -update

docs:
	go test ./internal/cli -run TestReference -update

# Asks each pinned server, and the 3.4.23 at ETCD_3_4, which flags it takes.
flags: servers
	@test -x "$(ETCD_3_4)" || { echo "set ETCD_3_4 to the path of an etcd 3.4.23 binary" >&2; exit 2; }
	go run ./internal/release/generate "$(ETCD_3_4)" \
		$$(for module in fixtures/servers/*/; do go -C $$module tool -n go.etcd.io/etcd/server/v3; done) >internal/release/flags.new
	mv internal/release/flags.new internal/release/flags.txt

# LINTER may name a ready-made golangci-lint of the pinned version.
lint:
	go vet -tags $(TAGS) ./...
	linter=$${LINTER:-$$(go -C tools/lint tool -n golangci-lint)} && "$$linter" run --allow-parallel-runners --build-tags $(TAGS) ./...

# go test takes one fuzz target at a time.
fuzz:
	@set -e; for dir in $$(grep -rl --include='*_test.go' '^func Fuzz' . | xargs -n 1 dirname | sort -u); do \
		for target in $$(go test -list '^Fuzz' $$dir | grep '^Fuzz'); do \
			echo "fuzzing $$target in $$dir"; go test -run '^$$' -fuzz "^$$target\$$" -fuzzminimizetime 100x -fuzztime $(FUZZTIME) $$dir; \
		done; \
	done

# A benchmark, not a test. BENCHFLAGS='-runs 3 -only verify' narrows it.
bench: build
	go run ./bench $(BENCHFLAGS)

# Every command that writes, once, at ten times the size.
bench-large: build
	go run ./bench -scale 10 -runs 1 -only '--yes$$|--yes, of (lost|one)|^recover,|^repo save'

bench-saver: build
	go run ./bench/saver

# The result is thrown away, so only this platform, which is cached, is optimised.
cross:
	@set -e; for platform in $(PLATFORMS); do \
		flags=; test $$platform = "$$(go env GOOS)/$$(go env GOARCH)" || flags="-gcflags=all=-N -l -dwarf=false"; \
		echo "compiling for $$platform"; GOOS=$${platform%/*} GOARCH=$${platform#*/} go build $${flags:+"$$flags"} -o /dev/null .; \
	done

release:
	PLATFORMS='$(PLATFORMS)' packaging/release.sh

check-release: release
	packaging/check.sh
