package rehearsal

import (
	"fmt"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/downgrade"
	"github.com/etcdmend/etcdmend/verify"
	"github.com/etcdmend/etcdmend/version"
)

// Weigh makes a report's verdict the worse of its own and the rehearsal's. Where the
// model says only that it does not know the files, the rehearsal decides.
func (r Result) Weigh(m *datadir.Member, report *downgrade.Report) {
	hangs := r.Outcome == StayedUp && m.SoleVoter()
	if r.Outcome == Died || hangs {
		f := verify.Finding{
			ID: Failed, Severity: verify.Error, Effect: verify.Dies, EtcdSays: r.EtcdSays,
			Message: fmt.Sprintf("On a copy, etcd died in start %d of 2.", r.Start), Remedy: "See the other findings, or look up etcd's words in docs/recovery.md.",
		}
		if hangs {
			f.Effect, f.Message = verify.Hangs, fmt.Sprintf("On a copy, etcd did not come to serve in start %d of 2, though it is the only voter.", r.Start)
		}
		report.Verdict, report.Findings = downgrade.Blocked, append(report.Findings, f).Sorted()
		return
	}
	for i, f := range report.Findings {
		if f.ID == verify.WALUnknownRecord || f.ID == verify.DirUnknownRelease {
			report.Findings[i].Severity, report.Findings[i].Effect = verify.Warning, ""
		}
	}
	if len(report.Findings.Errors()) == 0 {
		report.Verdict = downgrade.OK
	}
	if report.Verdict == downgrade.Blocked {
		report.Findings = append(report.Findings, verify.Finding{
			ID: Disagrees, Severity: verify.Warning, Message: "The copy did not die. The verdict is the worse of the two.",
			Remedy: "A copy has another owner and disk, and no peers. If the errors above are about none of those, please report this.",
		})
	}
	report.Findings = report.Findings.Sorted()
}

// ReportOnFiles is the report to weigh for a release that this build does not know. etcd starts on wrong data too, so it has what the judge finds.
func ReportOnFiles(m *datadir.Member, target version.Version) (*downgrade.Report, error) {
	report := &downgrade.Report{Target: target, Verdict: downgrade.OK, Findings: verify.Findings{{
		ID: downgrade.VersionUnknown, Severity: verify.Warning, Remedy: "Use a newer etcdmend, if there is one.",
		Message: fmt.Sprintf("This build does not know etcd %s, so only the rehearsal says whether it starts.", target.Short()),
	}}}
	if m.Foreign() != "" {
		return report, nil
	}
	damage, err := verify.NewExam(m).Damage(m.LastRelease())
	if faults := damage.Errors(); len(faults) > 0 {
		report.Verdict, report.Findings = downgrade.Unsafe, append(report.Findings, faults...)
	}
	return report, err
}
