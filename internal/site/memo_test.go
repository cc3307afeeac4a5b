package site

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdmend/etcdmend/datadir"
	"github.com/etcdmend/etcdmend/internal/change/supervisor"
)

// testdata/format1 must never be made again: it stands for the memos that users have.
func TestMemosOfFormat1StayReadable(t *testing.T) {
	l := &local{layout: &datadir.Layout{Root: "testdata/format1"}}
	stop, err := l.stopMemo().Read()
	want := &Stop{
		Command: "restore --from backup.db", Time: time.Date(2026, 12, 31, 13, 16, 3, 0, time.UTC), RestartsKubelet: true, LogEnd: 1,
		Services: []supervisor.Service{{Kind: supervisor.Pod, Name: "etcd", WasOn: true}},
	}
	if diff := cmp.Diff(want, stop); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
	intent, err := l.intentMemo().Read()
	if diff := cmp.Diff(&Intent{"cp3", []string{"https://10.0.0.3:2380"}}, intent); diff != "" || err != nil {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}
