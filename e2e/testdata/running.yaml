# Objects with the status that kubelets would give them.
apiVersion: v1
kind: Node
metadata: {name: worker, labels: {node-role.kubernetes.io/worker: ""}}
spec: {unschedulable: true}
status:
  conditions: [{type: Ready, status: "True"}]
  addresses: [{type: InternalIP, address: 192.0.2.1}]
  nodeInfo: {kubeletVersion: v1.34.0, osImage: Debian}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}, claimRef: {namespace: shop, name: other}}
---
apiVersion: v1
kind: Pod
metadata: {name: crashing, namespace: default, labels: {tier: back}}
spec: {nodeName: worker, containers: [{name: a, image: a}, {name: b, image: b}]}
status:
  phase: Running
  podIP: 192.0.2.9
  containerStatuses:
    - {name: a, image: a, imageID: "", ready: true, restartCount: 0, state: {running: {}}}
    - {name: b, image: b, imageID: "", ready: false, restartCount: 7, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, finishedAt: "2020-01-01T00:00:00Z"}}}
---
apiVersion: v1
kind: Pod
metadata: {name: starting, namespace: default}
spec: {nodeName: worker, initContainers: [{name: side, image: a, restartPolicy: Always}, {name: init, image: a}], containers: [{name: a, image: a}]}
status:
  phase: Pending
  initContainerStatuses:
    - {name: side, image: a, imageID: "", ready: true, started: true, restartCount: 1, state: {running: {}}}
    - {name: init, image: a, imageID: "", ready: false, restartCount: 0, state: {running: {}}}
---
apiVersion: v1
kind: Pod
metadata: {name: done, namespace: default, labels: {tier: front}}
spec: {restartPolicy: Never, containers: [{name: a, image: a}]}
status:
  phase: Succeeded
  containerStatuses: [{name: a, image: a, imageID: "", ready: false, restartCount: 0, state: {terminated: {exitCode: 0, reason: Completed}}}]
