package rehearsal

import "errors"

// ErrNoNamespace means that etcd was not started, as it could not be kept from the network.
var ErrNoNamespace = errors.New("cannot rehearse without a network namespace, and this host does not allow one")

// setUpFailed begins the line with which the child says that it did not start etcd.
const setUpFailed = "etcdmend could not set up the rehearsal: "
