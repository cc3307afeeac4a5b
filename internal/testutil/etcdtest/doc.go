// Package etcdtest runs real etcd servers, the judges of every verdict and
// rewrite. They listen on the loopback address only, and end with the test.
//
// To see what a release makes of a directory:
//
//	member := etcdtest.Open(t, dir)
//	member.Launch(etcdtest.V35)
//	if member.Await(etcdtest.Patience) == etcdtest.Serves {
//		state := member.State()
//		...
//	}
//
// To make a directory:
//
//	cluster := etcdtest.Start(t, etcdtest.V36, 3, "--snapshot-count=20")
//	cluster.Members[0].Put("key", "value")
//	cluster.Stop()
package etcdtest

// T is the part of testing.TB that this package needs, so that a program can
// use it too. Fatalf must not return.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	TempDir() string
}

// Must fails the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
