package disaster

import (
	"math/rand/v2"

	"github.com/etcdmend/etcdmend/internal/testutil/etcdtest"
)

// Clients is the workload of a life, for a test that runs the cluster itself.
type Clients struct{ workload }

// NewClients makes the first leases and objects.
func NewClients(m *etcdtest.Member, random *rand.Rand) *Clients {
	c := &Clients{workload{member: m, random: random, valueSize: 300, keys: map[string]keyVersion{}}}
	for range 3 {
		c.grantLease()
	}
	for range 20 {
		c.create()
	}
	return c
}

// Run makes about so many requests of a member.
func (c *Clients) Run(m *etcdtest.Member, requests int) {
	c.member = m
	c.run(requests)
}

// Compact compacts as an API server does, on the member of the last Run.
func (c *Clients) Compact() { c.compact() }

// Defragment defragments the member of the last Run.
func (c *Clients) Defragment() { c.defragment() }
