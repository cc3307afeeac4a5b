# Run by release.sh, in the folder of an unpacked archive.
name: etcdmend
arch: ${ARCH}
platform: linux
version: ${VERSION}
section: admin
priority: optional
maintainer: The etcdmend maintainers
description: |-
  check, explain and safely change a stopped etcd member's files
  Says whether an etcd release will start on a data dir, downgrades it offline,
  and verifies, repairs and recovers it.
license: Apache-2.0
umask: 0o022
contents:
  - {src: etcdmend, dst: /usr/bin/etcdmend}
  - {src: man/etcdmend.1.gz, dst: /usr/share/man/man1/etcdmend.1.gz}
  - {src: completions/etcdmend.bash, dst: /usr/share/bash-completion/completions/etcdmend}
  - {src: completions/etcdmend.zsh, dst: /usr/share/zsh/vendor-completions/_etcdmend}
  - {src: completions/etcdmend.fish, dst: /usr/share/fish/vendor_completions.d/etcdmend.fish}
  - {src: systemd/*, dst: /usr/lib/systemd/system/}
  - {src: prometheus/alerts.yml, dst: /usr/share/etcdmend/alerts.yml}
  - {src: LICENSE, dst: /usr/share/doc/etcdmend/copyright}
  - {src: README.md, dst: /usr/share/doc/etcdmend/README.md}
  - {src: docs, dst: /usr/share/doc/etcdmend/docs, type: tree}
