# The first member.
name: 'cp1'
data-dir: /var/lib/etcd
wal-dir:
enable-v2: false
client-transport-security:
  cert-file: /etc/etcd/server.crt
log-outputs: [stderr]
