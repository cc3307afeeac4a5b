package etcdtest

import (
	"fmt"
	"net"
	"sync"
)

// A member must find its port free again at each restart. So ports lie below
// the range that the kernel gives to outgoing connections, and a process owns
// them in blocks: it listens on a block's first port for as long as it lives.
const (
	blockSize = 100
	portLimit = 32000

	// The first block is never claimed. The fixtures' peer URLs point into it,
	// so that a server started on one cannot disturb another test's cluster.
	fixtureBlock = 10000
)

var ports = struct {
	sync.Mutex
	last   int
	claims []net.Listener
}{last: fixtureBlock + blockSize - 1}

// FreeURL returns a loopback URL that nothing listens on, and that is given to
// no other caller in this process or another.
func FreeURL(t T) string {
	t.Helper()
	ports.Lock()
	defer ports.Unlock()
	for ports.last++; ports.last < portLimit; ports.last++ {
		listener, err := net.Listen("tcp", address(ports.last))
		opensBlock := ports.last%blockSize == 0
		switch {
		case opensBlock && err == nil:
			ports.claims = append(ports.claims, listener)
		case opensBlock:
			ports.last += blockSize - 1
		case err == nil:
			Must(t, listener.Close())
			return loopbackURL(ports.last)
		}
	}
	t.Fatalf("no free port is left below %d", portLimit)
	return ""
}

func address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func loopbackURL(port int) string { return "http://" + address(port) }
