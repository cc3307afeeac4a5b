#!/usr/bin/env bash
# Runs the main job outside the checkout: from the archive and the .deb in dist/,
# from `go install` in a clone, and through the library from another module.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD arch=$(go env GOARCH)
export CGO_ENABLED=0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

main_job() {
	echo "== $1"
	rm -rf data
	cp -R "$root/fixtures/data/v3.6" data
	status=0
	"$2" check --target 3.5 data >/dev/null || status=$?
	test $status -eq 1
	"$2" downgrade --target 3.5 --yes data >/dev/null
	"$2" check --target 3.5 data
}

(cd "$root/dist" && sha256sum --quiet -c SHA256SUMS)
mkdir archive
tar -C archive --strip-components=1 -xf "$root"/dist/etcdmend_*_linux_"$arch".tar.gz
main_job archive archive/etcdmend

dpkg -x "$root"/dist/etcdmend_*_"$arch".deb deb
main_job .deb deb/usr/bin/etcdmend
sed -i "s|/usr/bin/etcdmend|$work/deb&|" deb/usr/lib/systemd/system/*
test -z "$(systemd-analyze verify --man=no deb/usr/lib/systemd/system/* 2>&1 | tee /dev/stderr)"
test -s deb/usr/share/etcdmend/alerts.yml
echo "ok: systemd takes the units"

git clone -q "$root" clone
GOBIN=$work/gobin go -C clone install .
main_job "go install" gobin/etcdmend

echo "== library"
mkdir module
cp "$root/packaging/testdata/importer.go" module/main.go
cd module
go mod init importer 2>/dev/null
go mod edit -replace github.com/etcdmend/etcdmend=../clone
go mod tidy 2>/dev/null
test "$(go run . ../data)" = ok
test "$(go run . ../clone/fixtures/data/v3.6)" = blocked
echo "ok: another module runs a check"
