package verify

import (
	"testing"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/fixtures"
)

// A suspicion costs a reading of the whole log, which check cannot afford on every start.
func TestSoundFilesRaiseNoSuspicion(t *testing.T) {
	for _, name := range []string{"v3.5", "v3.6", "v3.7", "v3.6-fresh", "v3.6-kube", "v3.7-upgraded", "v3.6-cluster/m1"} {
		t.Run(name, func(t *testing.T) {
			m, err := datadir.Open(fixtures.Copy(t, name), datadir.Options{})
			if err != nil {
				t.Fatal(err)
			}
			defer m.Close()
			exam := NewExam(m)
			if _, err := exam.Report(Options{}); err != nil {
				t.Fatal(err)
			}
			if _, judged := exam.suspicions[m.Backend]; !judged {
				t.Fatal("the last entries were not judged")
			}
			if len(exam.compared) > 0 {
				t.Errorf("the whole log was read: %+v", exam.suspicions[m.Backend])
			}
		})
	}
}
