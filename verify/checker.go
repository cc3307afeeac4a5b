package verify

import (
	"cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
)

// checker gathers the findings for one release.
type checker struct {
	*datadir.Member
	rules    release.Rules
	start    datadir.Start
	findings Findings
}

// fail adds an error. Unless it has a remedy of its own, it gets the one for damage.
func (c *checker) fail(effect Effect, f Finding) {
	f.Severity, f.Effect = Error, effect
	if f.Remedy == "" {
		c.adviseOnDamage(&f)
	}
	c.findings.Add(f)
}

func (c *checker) warn(f Finding) {
	f.Severity = Warning
	c.findings.Add(f)
}

func (c *checker) note(f Finding) {
	f.Severity = Info
	f.Remedy = cmp.Or(f.Remedy, "Nothing to do.")
	c.findings.Add(f)
}
