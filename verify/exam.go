package verify

import (
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/snapdb"
)

// Exam answers for several releases from one pass over the backend.
type Exam struct {
	// RunsAs, if set, is the ID of the user that etcd runs as. The default is the data dir's owner.
	RunsAs *int

	member     *datadir.Member
	backends   map[*datadir.Backend]Findings
	compared   map[*datadir.Backend]compared
	suspicions map[*datadir.Backend]suspicion
}

// compared is a result of AgainstLog.
type compared struct {
	differences Findings
	counts      *Comparison
}

// NewExam prepares to examine m. To make the exam stop early, give it m.WithContext.
func NewExam(m *datadir.Member) *Exam {
	return &Exam{
		member: m, backends: map[*datadir.Backend]Findings{},
		compared: map[*datadir.Backend]compared{}, suspicions: map[*datadir.Backend]suspicion{},
	}
}

// Damage returns what is unsound in the files, with the effect on one release.
func (e *Exam) Damage(version snapdb.Version) (Findings, error) {
	m := e.member
	c := &checker{Member: m, rules: release.RulesFor(version), start: m.Start(version)}
	c.checkDirectory()
	if m.Log != nil {
		c.checkLog()
	}
	c.checkSnapFiles()
	backends := []*datadir.Backend{m.Backend}
	if c.start.Swapped {
		backends = append(backends, c.start.Backend)
	} else if m.Backend == nil && m.Form == datadir.Fragment {
		backends = m.Received
	}
	for _, backend := range backends {
		if backend == nil {
			continue
		}
		findings, err := e.backend(backend)
		if err != nil {
			return nil, err
		}
		for _, f := range findings {
			// etcd opens the db that it is about to replace, but reads nothing in it.
			failsOpen := f.ID == DBNoMeta || f.ID == DBBadPage
			isReplaced := c.start.Swapped && backend != c.start.Backend
			if !isReplaced || failsOpen {
				c.findings = append(c.findings, f)
			}
		}
	}
	if m.Form == datadir.Directory {
		c.checkTogether()
	}
	if len(c.findings.Errors()) == 0 {
		differences, err := e.followSuspicion(c.start.Backend)
		if err != nil {
			return nil, err
		}
		c.findings = append(c.findings, differences...)
	}
	if m.Form == datadir.Directory && !m.Archived() && !m.Running {
		c.checkOwners(e.RunsAs)
	}
	// A read that was cancelled must not pass for damage.
	if err := m.Context().Err(); err != nil {
		return nil, err
	}
	if m.Moving {
		return inconclusive(c.findings), nil
	}
	return c.findings, nil
}

// followSuspicion compares a backend with the whole log, if there is cause to.
func (e *Exam) followSuspicion(backend *datadir.Backend) (Findings, error) {
	s := e.suspicions[backend]
	if !s.raised && !isCopiedBackup(e.member, backend) {
		return nil, nil
	}
	differences, _, err := e.againstLog(backend)
	if err != nil || len(differences) > 0 || s.unseenRevision == 0 {
		return differences, err
	}
	c := &backendChecker{checker: checker{Member: e.member}, backend: backend}
	c.fail(RunsWrong, c.finding(DBWriteMissing, nowhere,
		"The db is at revision %d and has none of the log's last writes, whose txns name revisions up to %d.", backend.Revision, s.unseenRevision))
	return c.findings, nil
}

// isCopiedBackup finds a backup that was put in place of the db without a restore.
// Its index and term may fit the log by chance, so its values are compared too.
func isCopiedBackup(m *datadir.Member, backend *datadir.Backend) bool {
	return m.Form == datadir.Directory && m.Log != nil && backend.DB != nil && backend.DB.HasTrailer
}

func (e *Exam) againstLog(backend *datadir.Backend) (Findings, *Comparison, error) {
	if known, ok := e.compared[backend]; ok {
		return known.differences, known.counts, nil
	}
	differences, counts, err := AgainstLog(e.member, backend)
	if err == nil {
		e.compared[backend] = compared{differences, counts}
	}
	return differences, counts, err
}

func (e *Exam) backend(backend *datadir.Backend) (Findings, error) {
	if findings, ok := e.backends[backend]; ok {
		return findings, nil
	}
	recent, err := readRecentEntries(e.member, backend)
	if err != nil {
		return nil, err
	}
	c := &backendChecker{checker: checker{Member: e.member}, backend: backend, recent: recent}
	if err := c.run(); err != nil {
		return nil, err
	}
	if recent != nil && len(c.findings.Errors()) == 0 {
		if e.suspicions[backend], err = recent.judge(); err != nil {
			return nil, err
		}
	}
	e.backends[backend] = c.findings // last, or a second call would skip a step that failed
	return c.findings, nil
}

// inconclusive softens what looks like damage in files that etcd is writing.
func inconclusive(findings Findings) Findings {
	var softened Findings
	for _, f := range findings {
		if f.Severity == Error || f.ID == WALTornTail {
			f = Finding{
				ID: DirInconclusive, Severity: Warning, File: f.File, Offset: f.Offset, Index: f.Index, Count: f.Count,
				Message: fmt.Sprintf("This looks like %s, but etcd is writing the files: %s", f.ID, f.Message),
				Remedy:  "Stop etcd and run this again, or verify a backup.",
			}
		}
		softened.Add(f)
	}
	return softened
}
