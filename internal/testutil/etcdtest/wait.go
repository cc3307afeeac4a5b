package etcdtest

import "time"

// Patience bounds a wait for something that is expected to happen. Only a
// failing test spends it, so it is long enough for a very busy machine.
const Patience = 90 * time.Second

const pollInterval = 10 * time.Millisecond

// Eventually waits until condition holds, and fails the test if it never does.
func Eventually(t T, what string, condition func() bool) {
	t.Helper()
	if !within(Patience, condition) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func within(limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
