package verify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/release"
	"github.com/etcdmend/etcdmend/version"
)

// Exam answers for several releases from one pass over the backend.
type Exam struct {
	// RunsAs, if set, is the ID of the user that etcd runs as. The default is the data dir's owner.
	RunsAs *int

	member   *datadir.Member
	backends map[*datadir.Backend]Findings
	judged   map[*datadir.Backend]judged
}

// NewExam prepares to examine m. To make the exam stop early, give it m.WithContext.
func NewExam(m *datadir.Member) *Exam {
	return &Exam{member: m, backends: map[*datadir.Backend]Findings{}, judged: map[*datadir.Backend]judged{}}
}

// Damage returns what is unsound in the files, with the effect on one release.
func (e *Exam) Damage(version version.Version) (Findings, error) {
	m := e.member
	c := &checker{Member: m, rules: release.RulesFor(version), start: m.Start(version)}
	var open *inquiry
	if e.needsJudge(c.start.Backend) {
		open = beginInquiry(m, c.start.Backend)
		defer open.close()
	}
	c.checkDirectory()
	if m.Log != nil {
		c.checkLog()
	}
	c.checkSnapFiles()
	backends, isOnlyReceived := []*datadir.Backend{m.Backend}, m.Backend == nil && m.Form == datadir.Fragment
	if c.start.Swapped {
		backends = append(backends, c.start.Backend)
	} else if isOnlyReceived {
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
			failsOpen := f.ID == DBNoMeta || f.ID == DBBadPage || f.ID == DBBadFreelist
			isReplaced := c.start.Swapped && backend != c.start.Backend
			if !isReplaced || failsOpen {
				c.findings = append(c.findings, f)
			}
		}
	}
	if m.Form == datadir.Directory {
		c.checkTogether()
	}
	if isOnlyReceived {
		if err := c.judgeReceived(); err != nil {
			return nil, err
		}
	}
	if !slices.ContainsFunc(c.findings.Errors(), rulesOutDB) {
		verdict, err := e.verdictOn(c.start.Backend, open)
		if err != nil {
			return nil, err
		}
		// What looked harmless in a file is not, if the judge finds a loss there.
		c.findings = slices.DeleteFunc(c.findings, func(f Finding) bool {
			isOfSameFile := func(loss Finding) bool { return loss.File == f.File }
			return (f.ID == WALTornTail || f.ID == DirLeftovers || f.ID == SnapOrphan) && slices.ContainsFunc(verdict.findings, isOfSameFile)
		})
		c.findings = append(c.findings, verdict.findings...)
		c.checkReplay(verdict.contested, version)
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

// WrongMembers returns what the judge has against the db's members, for a release that [Exam.Damage] was
// asked about. That leaves them out, as its caller may know better what they do to a start.
func (e *Exam) WrongMembers(version version.Version) Findings {
	return e.judged[e.member.Start(version).Backend].ofMembers
}

// WrongVersions is [Exam.WrongMembers] for the cluster version and the storage version.
func (e *Exam) WrongVersions(version version.Version) Findings {
	return e.judged[e.member.Start(version).Backend].ofVersions
}

// rulesOutDB reports whether an error already shows that the db is not the member's state. The judge would only say so again.
func rulesOutDB(f Finding) bool {
	leavesDataAlone := f.ID == DBAlarm || f.ID == DBBadFreelist || f.ID == DBAheadOfLog
	concernsDB := strings.HasPrefix(string(f.ID), "db.") || f.ID == WALBeforeRestore || f.ID == DirUnknownRelease
	return concernsDB && !leavesDataAlone
}

func (e *Exam) needsJudge(backend *datadir.Backend) bool {
	_, isJudged := e.judged[backend]
	return !isJudged && (backend.DB != nil || e.member.Form == datadir.Directory)
}

// verdictOn concludes the inquiry, which is nil if none was needed.
func (e *Exam) verdictOn(backend *datadir.Backend, open *inquiry) (judged, error) {
	if open == nil {
		return e.judged[backend], nil
	}
	verdict, err := open.conclude()
	if err == nil {
		e.judged[backend] = verdict
	}
	return verdict, err
}

func (e *Exam) backend(backend *datadir.Backend) (Findings, error) {
	if findings, ok := e.backends[backend]; ok {
		return findings, nil
	}
	c := &backendChecker{checker: checker{Member: e.member}, backend: backend}
	if err := c.run(); err != nil {
		return nil, err
	}
	e.backends[backend] = c.findings
	return c.findings, nil
}

// isCopiedBackup finds a backup that was put in place of the db without a restore.
func isCopiedBackup(m *datadir.Member, backend *datadir.Backend) bool {
	return m.Form == datadir.Directory && m.Log != nil && backend.DB != nil && backend.DB.HasTrailer
}

// inconclusive rewords what looks like damage in files that etcd is writing. An error stays one, as the files may well be damaged.
func inconclusive(findings Findings) Findings {
	var reworded Findings
	for _, f := range findings {
		if f.Severity == Error || f.ID == WALTornTail {
			f.Message = fmt.Sprintf("This looks like %s, but etcd is writing the files: %s", f.ID, f.Message)
			f.ID, f.Remedy = DirInconclusive, "Stop etcd and run this again, or set TMPDIR to a folder with room for a copy of the db."
		}
		reworded.Add(f)
	}
	return reworded
}
