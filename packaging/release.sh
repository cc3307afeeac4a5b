#!/usr/bin/env bash
# Builds the archives, .deb packages and checksums in dist/. The same commit and
# Go version give the same bytes. Needs GNU tar.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
umask 022

SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
VERSION=${VERSION:-$(git describe --tags --match 'v[0-9]*' 2>/dev/null || echo "0.0.0+git$(git rev-parse --short=12 HEAD)")}
VERSION=${VERSION#v}
export SOURCE_DATE_EPOCH VERSION CGO_ENABLED=0 LC_ALL=C
tar=$(command -v gtar || command -v tar)
nfpm=$(go -C tools/package tool -n nfpm)

rm -rf dist
mkdir dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

common=$stage/common
mkdir -p "$common/man" "$common/completions"
cp -R LICENSE README.md docs packaging/systemd packaging/prometheus "$common"
go run ./packaging/manpage | gzip -9n >"$common/man/etcdmend.1.gz"
for shell in bash zsh fish; do
	go run . completion $shell >"$common/completions/etcdmend.$shell"
done
chmod -R u=rwX,go=rX "$common"

for platform in ${PLATFORMS:?set it to a list like linux/amd64}; do
	os=${platform%/*} arch=${platform#*/}
	name=etcdmend_${VERSION}_${os}_$arch
	cp -R "$common" "$stage/$name"
	GOOS=$os GOARCH=$arch go build -trimpath -buildvcs=false -o "$stage/$name/etcdmend" \
		-ldflags "-s -w -buildid= -X github.com/etcdmend/etcdmend/internal/cli.stampedVersion=$VERSION" .
	find "$stage/$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
	"$tar" -C "$stage" --sort=name --format=ustar --owner=0 --group=0 --numeric-owner -cf - "$name" | gzip -n >"dist/$name.tar.gz"
	if [ "$os" = linux ]; then
		(cd "$stage/$name" && ARCH=$arch "$nfpm" package --config "$root/packaging/nfpm.yaml" --target "$root/dist/etcdmend_${VERSION}_$arch.deb")
	fi
done
(cd dist && sha256sum etcdmend_* >SHA256SUMS && cat SHA256SUMS)
