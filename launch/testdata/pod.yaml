apiVersion: v1
kind: Pod
metadata:
  name: etcd
spec:
  containers:
  - name: etcd
    image: images.example/etcd:3.5.15-0
    command:
    - etcd
    - --data-dir=/var/lib/etcd/$(ETCD_NAME)
    - --client-cert-auth
    args: [--snapshot-count, "10000"]
    env:
    - name: ETCD_NAME
      value: cp1
    volumeMounts:
    - mountPath: /var/lib
      name: other
    - mountPath: /var/lib/etcd/
      name: etcd-data
  volumes:
  - name: other
    emptyDir: {}
  - name: etcd-data
    hostPath:
      path: /srv/etcd
